#include "formats/gguf.h"

#include <cmath>

#include "formats/generation_config.h"
#include "formats/model_files.h"
#include "formats/tensor_views.h"
#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/gguf_model.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/write_file.h"

namespace tokenmill {
namespace {

using testing::ElementsAre;

class Gguf : public testing::Test {
 protected:
  std::filesystem::path save(const std::string& bytes) {
    return write_file(folder_ / "model.gguf", bytes);
  }
  std::filesystem::path save(const GgufBuilder& builder) { return save(builder.bytes()); }

  TempDir folder_;
  GgufBuilder llama_ = GgufBuilder::model("llama");
  std::vector<float> eight_ = {0, 1, 2, 3, 4, 5, 6, 7};
};

TEST_F(Gguf, ReadsTypedMetadata) {
  const GgufFile file(save(GgufBuilder()
                               .set("int", -5)
                               .set_raw("byte", 0, "\xFF")
                               .set_raw("flag", 7, "\1")
                               .set("float", 0.5F)
                               .set_strings("words", {"a", "", "bc"})
                               .set_integers("ints", {1, -2})));
  EXPECT_EQ(file.integer("int"), -5);
  EXPECT_EQ(file.integer("byte"), 255);
  EXPECT_EQ(file.boolean("flag"), true);
  EXPECT_EQ(file.number("float"), 0.5);
  EXPECT_EQ(file.string("absent"), std::nullopt);
  EXPECT_THAT(file.strings("words"), ElementsAre("a", "", "bc"));
  EXPECT_THAT(file.integers("ints"), ElementsAre(1, -2));
  EXPECT_THAT(file.floats("ints"), ElementsAre(1, -2));
  EXPECT_THAT(file.keys("int"), ElementsAre("int", "ints"));
  EXPECT_ERROR(file.integer("float"), "'float' must be an integer");
  EXPECT_ERROR(file.string("words"), "'words' must be a string");
}

TEST_F(Gguf, IsKnownByNameOrContents) {
  EXPECT_TRUE(is_gguf(write_file(folder_ / "blob", llama_.bytes())));
  EXPECT_TRUE(is_gguf(save("<html>")));
  EXPECT_FALSE(is_gguf(write_file(folder_ / "config.json", "{}")));
  EXPECT_FALSE(is_gguf(folder_.path()));
}

TEST_F(Gguf, EveryCutIsCalledTruncation) {
  const std::string whole = llama_.add("output_norm.weight", {8}, eight_).bytes();
  for (size_t size = 4; size < whole.size(); ++size) {
    EXPECT_ERROR(open_checkpoint(save(whole.substr(0, size))), "model.gguf is truncated");
  }
}

TEST_F(Gguf, NamesWhatAFailedDownloadLeft) {
  EXPECT_ERROR(open_checkpoint(save("")), "model.gguf is empty");
  EXPECT_ERROR(open_checkpoint(save("\n<!DOCTYPE html><html>")), "is an HTML page");
  EXPECT_ERROR(open_checkpoint(save("version https://git-lfs.github.com/spec/v1\n")),
               "LFS pointer");
  EXPECT_ERROR(open_checkpoint(save("something else")), "is not a GGUF file");
  EXPECT_ERROR(open_checkpoint(save("GGUF" + raw_u32(1))), "GGUF version 1");
  EXPECT_ERROR(open_checkpoint(save("GGUF" + raw_u32(3 << 24))), "big-endian");
}

TEST_F(Gguf, SizesThatWouldOverflowAreRefused) {
  const uint64_t huge = uint64_t{1} << 62;
  EXPECT_ERROR(GgufFile{save(GgufBuilder().add("t", {huge, 4}, {}))}, "has a dimension of");
  EXPECT_ERROR(GgufFile{save(GgufBuilder().set_raw("a", 9, raw_u32(5) + raw_u64(huge)))}, "limit");
  EXPECT_ERROR(GgufFile{save(GgufBuilder().set_raw("a", 8, raw_u64(UINT64_MAX)))}, "truncated");
  EXPECT_ERROR(GgufFile{save(GgufBuilder().set("general.alignment", 0))}, "alignment is 0");
}

TEST_F(Gguf, AnUnsupportedTypeLeavesTheMetadataReadable) {
  const auto path = save(llama_.add("blk.0.ffn_up.weight", {256}, {}, 15));
  EXPECT_EQ(GgufFile(path).string("general.architecture"), "llama");
  EXPECT_ERROR(open_checkpoint(path), "has the type Q8_K, which is not supported");
}

/// `count` blocks of Q8_0 whose values are all 1.
std::vector<float> q8_0_ones(int count) {
  std::string bytes;
  for (int i = 0; i < count; ++i) bytes += raw_bytes<uint16_t>({0x3c00}) + std::string(32, '\1');
  std::vector<float> words(bytes.size() / 4);
  std::memcpy(words.data(), bytes.data(), bytes.size());
  return words;
}

TEST_F(Gguf, AScaleTensorMultipliesItsWeightOrEachOfItsExperts) {
  llama_.set("llama.feed_forward_length", 32).set("llama.expert_count", 2);
  llama_.set("llama.expert_used_count", 1);
  llama_.add("blk.0.ffn_down_exps.weight", {32, 8, 2}, q8_0_ones(16), 8);
  llama_.add("blk.0.ffn_down_exps.input_scale", {2}, {7, 7}).add("blk.0.attn_k.k_scale", {1}, {7});
  const auto with_scales = [&](const std::string& module, const std::vector<float>& scales) {
    return open_checkpoint(
        save(GgufBuilder(llama_).add(module + ".scale", {scales.size()}, scales)));
  };
  const auto second_expert = [&](const std::vector<float>& scales) {
    return tensor_values(with_scales("blk.0.ffn_down_exps", scales)
                             ->tensor("model.layers.0.mlp.experts.1.down_proj.weight", 8, 32));
  };
  EXPECT_THAT(second_expert({2, 3}), testing::Each(3));
  EXPECT_THAT(second_expert({5}), testing::Each(5));
  EXPECT_ERROR(second_expert({1, 2, 3, 4}), "has 4 values, but its weight needs 2");
  EXPECT_ERROR(second_expert({1, NAN}), "has the value nan");
  EXPECT_ERROR(with_scales("blk.0.attn_q", {2}), "'blk.0.attn_q.scale', which is no part");
}

TEST_F(Gguf, AVocabularyHasAConfigButNoWeights) {
  EXPECT_EQ(read_model_config(save(llama_)).head_dim, 4);
  EXPECT_ERROR(open_checkpoint(save(llama_)), "holds a vocabulary but no weights");
}

TEST_F(Gguf, OnlyLlamasQueriesAndKeysAreInterleaved) {
  const std::vector<float> separated = {0, 2, 1, 3, 4, 6, 5, 7};
  for (const std::string architecture : {"llama", "qwen2"}) {
    const auto checkpoint = open_checkpoint(save(GgufBuilder::model(architecture)
                                                     .add("blk.0.attn_k.weight", {1, 8}, eight_)
                                                     .add("blk.0.attn_q.bias", {8}, eight_)
                                                     .add("blk.0.attn_v.weight", {1, 8}, eight_)));
    const auto values = [&](const std::string& name, int rows) {
      return tensor_floats(checkpoint->tensor("model.layers.0.self_attn." + name, rows, 8 / rows));
    };
    EXPECT_EQ(values("k_proj.weight", 8), architecture == "llama" ? separated : eight_);
    EXPECT_EQ(values("q_proj.bias", 1), architecture == "llama" ? separated : eight_);
    EXPECT_EQ(values("v_proj.weight", 8), eight_);
    EXPECT_TRUE(checkpoint->config().qkv_bias);
  }
}

TEST_F(Gguf, NoOutputWeightMeansTiedEmbeddings) {
  llama_.add("token_embd.weight", {8, 1}, eight_);
  EXPECT_EQ(tensor_floats(open_checkpoint(save(llama_))->tensor("lm_head.weight", 1, 8)), eight_);
  EXPECT_TRUE(read_model_config(save(llama_)).tied_embeddings);
  EXPECT_FALSE(
      read_model_config(save(llama_.add("output.weight", {8, 1}, eight_))).tied_embeddings);
}

TEST_F(Gguf, TheFirstMixtralFilesHaveATensorForEachExpert) {
  llama_.set("llama.expert_count", 2).set("llama.expert_used_count", 1);
  const auto checkpoint =
      open_checkpoint(save(llama_.add("blk.0.ffn_up.1.weight", {8, 1}, eight_)));
  EXPECT_EQ(tensor_floats(checkpoint->tensor("model.layers.0.mlp.experts.1.up_proj.weight", 1, 8)),
            eight_);
}

TEST_F(Gguf, LayersThatPredictFurtherTokensAreLeftOut) {
  llama_.set("llama.block_count", 2).set("llama.nextn_predict_layers", 1);
  EXPECT_EQ(
      open_checkpoint(save(llama_.add("blk.1.nextn.enorm.weight", {8}, eight_)))->config().layers,
      1);
}

TEST_F(Gguf, AHeaderIsRefusedOnlyForTensorsThatRun) {
  constexpr uint32_t kQ8K = 15;
  llama_.set("llama.block_count", 2).set("llama.nextn_predict_layers", 1);
  GgufHeaderCheck headers;
  headers.check(GgufFile(save(llama_.add("blk.1.ffn_up.weight", {256}, {}, kQ8K))), "first");
  const GgufFile second(save(GgufBuilder().add("output.weight", {256}, {}, kQ8K)));
  EXPECT_ERROR(headers.check(second, "second"), "second: tensor 'output.weight' has the type Q8_K");
}

TEST_F(Gguf, WindowsThatConvertersLeaveOutAreRestored) {
  const auto window = [&](const GgufBuilder& file) {
    return read_model_config(save(file)).layer(0).window;
  };
  llama_.set("llama.embedding_length", 4096)
      .set("llama.feed_forward_length", 14336)
      .set("llama.attention.head_count", 32)
      .set("llama.attention.head_count_kv", 8)
      .set("llama.context_length", 32768)
      .set("llama.rope.freq_base", 1e4F);
  EXPECT_EQ(window(llama_), 4096);
  EXPECT_EQ(window(GgufBuilder(llama_).set("llama.rope.freq_base", 1e6F)), 0);
  EXPECT_EQ(window(GgufBuilder(llama_).set("llama.rope.scaling.factor", 4.0F)), 0);
  EXPECT_EQ(window(GgufBuilder(llama_).set("llama.attention.sliding_window", 0)), 0);

  GgufBuilder phi = GgufBuilder::model("phi3").set("phi3.context_length", 4096);
  EXPECT_EQ(window(phi), 2047);
  EXPECT_EQ(window(GgufBuilder(phi).set("phi3.attention.sliding_window", 0)), 0);
  EXPECT_EQ(window(phi.set("phi3.context_length", 131072)), 0);
}

TEST_F(Gguf, GemmasScaleGoesByItsWidthAtAnyDepth) {
  const auto query_scalar = [&](const std::string& name, int width, int layers) {
    const GgufBuilder file = GgufBuilder::model(name)
                                 .set(name + ".embedding_length", width)
                                 .set(name + ".block_count", layers)
                                 .set(name + ".attention.head_count", 32)
                                 .set(name + ".attention.key_length", 128);
    return std::lround(std::pow(read_model_config(save(file)).attention_scale, -2));
  };
  EXPECT_EQ(query_scalar("gemma2", 4608, 40), 144);
  EXPECT_EQ(query_scalar("gemma3", 5376, 62), 168);
  EXPECT_EQ(query_scalar("gemma3", 3840, 62), 128);
}

TEST_F(Gguf, RopeFreqsAreDivisors) {
  llama_.set("llama.rope.freq_base", 16.0F).add("rope_freqs.weight", {2}, {1, 8});
  EXPECT_THAT(read_model_config(save(llama_)).rope_frequencies, ElementsAre(1, 0.25 / 8));
}

TEST_F(Gguf, ThePartsOfASplitModelMustAllBeThere) {
  const auto save_part = [&](int name, int number, GgufBuilder part) {
    return write_file(folder_ / fmt::format("m-0000{}-of-00002.gguf", name),
                      part.set("split.no", number).set("split.count", 2).bytes());
  };
  const auto first = save_part(1, 0, llama_.set("split.tensors.count", 1));
  EXPECT_ERROR(open_checkpoint(first), "m-00002-of-00002.gguf is missing");
  save_part(2, 0, {});
  EXPECT_ERROR(open_checkpoint(first), "is not part 2 of 2");
  save_part(2, 1, {});
  EXPECT_ERROR(open_checkpoint(first), "they hold 0 tensors, not 1");
  const auto second = save_part(2, 1, GgufBuilder().add("output_norm.weight", {8}, eight_));
  const auto checkpoint = open_checkpoint(first);
  EXPECT_EQ(tensor_floats(checkpoint->tensor("model.norm.weight", 1, 8)), eight_);
  EXPECT_THAT(checkpoint->files(), ElementsAre(first, second));
  EXPECT_ERROR(open_checkpoint(second), "name the first");
  EXPECT_ERROR(open_checkpoint(save(llama_.set("split.count", 2))),
               "must be named NAME-00001-of-00002");
}

TEST(GgufPartNames, OtherNamesStandAlone) {
  for (const char* name : {"", "m.gguf", "m-00000-of-00002.gguf", "m-00003-of-00002.gguf",
                           "m--0001-of-00002.gguf", "m-00001-of-00002.ggml"}) {
    EXPECT_THAT(gguf_part_names(name), ElementsAre(name));
  }
}

TEST_F(Gguf, RefusesWhatItWouldComputeWrongly) {
  const auto with = [&](const std::string& key, const auto& value) {
    return save(GgufBuilder(llama_).set(key, value));
  };
  EXPECT_ERROR(read_model_config(with("general.architecture", "falcon-h1")),
               "'falcon-h1' is not supported (supported: llama, mistral3, ");
  EXPECT_ERROR(read_model_config(with("llama.expert_count", 8)), "expert_used_count is missing");
  EXPECT_ERROR(read_model_config(save(GgufBuilder::model("qwen2").set("qwen2.expert_count", 8))),
               "mixture of experts");
  EXPECT_ERROR(
      read_model_config(save(GgufBuilder::model("qwen2").set("qwen2.attention.sliding_window", 8))),
      "sliding window");
  EXPECT_ERROR(read_model_config(
                   save(GgufBuilder(llama_).set_integers("llama.attention.head_count_kv", {2, 0}))),
               "differs between layers");
  EXPECT_ERROR(read_model_config(with("llama.rope.dimension_count", 2)), "a part of each head");
  EXPECT_ERROR(read_model_config(with("llama.rope.scaling.type", "longrope")), "'longrope'");
  EXPECT_ERROR(read_model_config(with("llama.attention.head_count", 0)), "head_count is 0");
  EXPECT_ERROR(open_checkpoint(save(llama_.add("blk.0.ssm_a", {8}, eight_))), "'blk.0.ssm_a'");
}

TEST_F(Gguf, EndMarkersCountOnlyAsControlTokens) {
  const GenerationConfig config = read_generation_config(
      save(llama_.set_strings("tokenizer.ggml.tokens", {"<|im_end|>", "<|eot_id|>", "</s>", "<s>"})
               .set_integers("tokenizer.ggml.token_type", {1, 3, 3, 3})
               .set("tokenizer.ggml.eos_token_id", 2)
               .set("general.sampling.temp", 0.5F)));
  EXPECT_THAT(config.eos_tokens, ElementsAre(2, 1));
  EXPECT_EQ(config.temperature, 0.5F);
  EXPECT_EQ(config.top_k, std::nullopt);
}

TEST_F(Gguf, EndTokensThatTheFileDoesNotNameAreFound) {
  const auto ends = [&](GgufBuilder file, const std::vector<std::string>& tokens,
                        const std::vector<int32_t>& types) {
    file.set_strings("tokenizer.ggml.tokens", tokens)
        .set_integers("tokenizer.ggml.token_type", types)
        .set("tokenizer.ggml.eos_token_id", 0);
    return read_generation_config(save(file)).eos_tokens;
  };
  // Gemma 3, whose </s> is an HTML tag; then a Llama 2 that was tuned for ChatML; then Qwen.
  EXPECT_THAT(ends(llama_, {"<end_of_turn>", "<eos>", "</s>"}, {3, 3, 4}), ElementsAre(0, 1));
  EXPECT_THAT(ends(llama_, {"<|im_end|>", "<s>", "</s>"}, {3, 3, 3}), ElementsAre(0, 2));
  EXPECT_THAT(ends(llama_, {"<|im_end|>", "<|file_sep|>", "</s>"}, {3, 3, 1}), ElementsAre(0, 1));
  EXPECT_THAT(ends(llama_, {"<|return|>", "<|end|>", "<|call|>"}, {3, 3, 3}), ElementsAre(0, 2));
  llama_.set_integers("tokenizer.ggml.eos_token_ids", {0, 2});
  EXPECT_THAT(ends(llama_, {"a", "b", "c"}, {1, 1, 1}), ElementsAre(0, 2));

  GgufBuilder phi = GgufBuilder::model("phi3");
  const std::vector<std::string> markers = {"<|endoftext|>", "<|assistant|>", "<|end|>"};
  EXPECT_THAT(ends(phi.set("tokenizer.ggml.model", "llama"), markers, {3, 3, 3}),
              ElementsAre(0, 1, 2));
  EXPECT_THAT(ends(phi.set("tokenizer.ggml.model", "gpt2"), markers, {3, 3, 3}), ElementsAre(0, 2));
}

}  // namespace
}  // namespace tokenmill
