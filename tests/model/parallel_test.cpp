#include <cmath>

#include "base/json.h"
#include "base/log.h"
#include "base/solo_batch.h"
#include "engine/engine.h"
#include "model/checkpoint/random_checkpoint.h"
#include "model/decoder.h"
#include "model/on_ranks.h"
#include "model/parallel/follower.h"
#include "support/expect_error.h"
#include "support/generations.h"
#include "support/observed_model.h"
#include "support/write_file.h"

namespace tokenmill {
namespace {

constexpr int kScoredRows = 90;

struct Variant {
  const char* name;
  const char* family;
  const char* settings = "{}";
  Quantization quantization = Quantization::none;
};

constexpr Variant kHybrid = {"recurrent", "qwen3_5_text",
                             R"({"linear_num_key_heads": 4, "linear_num_value_heads": 8})"};

/// A variant's configuration on disk, and the means to load it on threads.
class SplitModels {
 public:
  explicit SplitModels(const Variant& variant) : quantization_(variant.quantization) {
    set_log_level(LogLevel::warning);
    Json config = parse_json(tiny_config(variant.family), "the configuration");
    config.update(parse_json(variant.settings, "the settings"));
    write_file(folder / "config.json", dump_json(config));
  }

  std::unique_ptr<Model> load(ParallelSizes sizes, Cluster* cluster = nullptr) {
    return load_model(folder.path(),
                      {.backend = {.kv_type = KvType::f16},
                       .quantization = quantization_,
                       .random_weights = true,
                       .parallel = sizes,
                       .cluster = cluster},
                      pool);
  }

  TempDir folder;
  ThreadPool pool{1};

 private:
  Quantization quantization_;
};

/// Every row's logits for one text, in two steps.
std::vector<float> logits_of_text(Model& model, const CacheLayout& layout) {
  constexpr int kRows = kScoredRows / 2;
  SoloBatch solo(layout, kScoredRows, kRows);
  model.reserve({kRows, 1, kScoredRows, solo.blocks()});
  const std::vector<TokenId> text = test_request(1, kScoredRows, 0, kTinyVocabSize).prompt;
  std::vector<float> all;
  for (const int first : {0, kRows}) {
    model.forward(solo.next(std::span(text).subspan(first, kRows), first, kRows));
    const std::span<const float> logits = model.logits(0, kRows);
    all.insert(all.end(), logits.begin(), logits.end());
  }
  return all;
}

std::vector<float> logits_of_text(const std::unique_ptr<Model>& model) {
  return logits_of_text(*model, model->cache_layout());
}

double relative_error(std::span<const float> values, std::span<const float> expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(values[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

/// The sampled tokens of a few requests, two of which share a prefix, with their log-probabilities.
std::vector<TokenLogprob> sampled(Model& model, ThreadPool& pool, bool busy) {
  Engine engine(model, pool,
                {.max_model_len = 200,
                 .kv_cache_bytes = 400 * model.kv_block_bytes(),
                 .max_num_seqs = busy ? 8 : 1,
                 .max_num_batched_tokens = busy ? 150 : 23,
                 .prefix_caching = busy,
                 .inter_token_budget_ms = 0,
                 .speculation = {.enabled = busy, .max_draft_tokens = 5, .always_draft = true}},
                {});
  std::vector<Request> requests;
  for (const auto& [text, length] : {std::pair{1, 70}, {1, 170}, {2, 1}, {3, 33}, {4, 5}}) {
    Request& request = requests.emplace_back(test_request(text, length, 12, kTinyVocabSize));
    request.sampling.logprobs = 0;
  }
  std::vector<TokenLogprob> tokens;
  for (const auto& generation : engine.submit_all(requests)) {
    const GenerationUpdate update = collect(*generation);
    EXPECT_EQ(update.finish, FinishReason::length) << update.error;
    for (const ScoredToken& token : update.tokens) tokens.push_back({token.token, token.logprob});
  }
  return tokens;
}

class Ranks : public testing::TestWithParam<Variant> {
 protected:
  SplitModels models{GetParam()};
};

TEST_P(Ranks, TensorRanksComputeWhatOneDoes) {
  const std::vector<float> whole = logits_of_text(models.load({}));
  // A last bit can tip the rounding of a cached value, or of an activation to 8 bits.
  const bool floating = GetParam().quantization == Quantization::none;
  // Three ranks get unequal shares, and more ranks than KV heads.
  for (const int ranks : {2, 3}) {
    EXPECT_LT(relative_error(logits_of_text(models.load({ranks})), whole), floating ? 1e-3 : 3e-2)
        << ranks;
  }
}

TEST_P(Ranks, APipelineChangesNoBit) {
  const int layers = read_model_config(models.folder.path()).layers;
  EXPECT_EQ(sampled(*models.load({1, layers}), models.pool, true),
            sampled(*models.load({}), models.pool, false));
}

TEST_P(Ranks, ForOneTensorSizeTheBitsDependOnNothingElse) {
  EXPECT_EQ(sampled(*models.load({3, 2}), models.pool, true),
            sampled(*models.load({3}), models.pool, false));
}

INSTANTIATE_TEST_SUITE_P(
    Families, Ranks,
    testing::Values(
        Variant{"biases", "llama", R"({"attention_bias": true, "mlp_bias": true})"},
        Variant{"q4_0", "qwen3", R"({"tie_word_embeddings": true})", Quantization::q4_0},
        Variant{"awq", "qwen2",
                R"({"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 32,
                                            "version": "gemm", "zero_point": true}})",
                Quantization::awq},
        Variant{"gpt2", "gpt2"}, Variant{"windows", "gemma3_text"}, Variant{"experts", "qwen3_moe"},
        kHybrid,
        Variant{
            "shared_expert", "qwen3_5_moe_text",
            R"({"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 4,
                    "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 32,
                    "num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
                    "shared_expert_intermediate_size": 64})"},
        Variant{
            "gemma4", "gemma4_text",
            R"({"num_attention_heads": 8, "num_key_value_heads": 4, "num_global_key_value_heads": 2,
                    "enable_moe_block": true, "num_experts": 4, "top_k_experts": 2,
                    "moe_intermediate_size": 32})"},
        Variant{"sinks", "gpt_oss"}, Variant{"latent", "deepseek_v3"},
        Variant{"mamba", "nemotron_h"}, Variant{"convolution", "lfm2"}),
    [](const auto& test) { return test.param.name; });

// A rank rotates its own share of a row, so it rounds to other weights than a single one does.
TEST(SplitModel, RotatedSharesLoseNoMoreThanWholeRowsAndKeepExactness) {
  const std::vector<float> exact = logits_of_text(SplitModels({"", "qwen3"}).load({}));
  for (const Quantization type : {Quantization::int8, Quantization::int4}) {
    SplitModels models({"", "qwen3", "{}", type});
    const double whole = relative_error(logits_of_text(models.load({})), exact);
    for (const int ranks : {2, 3}) {
      EXPECT_LT(relative_error(logits_of_text(models.load({ranks})), exact), 1.15 * whole) << ranks;
    }
    EXPECT_EQ(sampled(*models.load({1, 2}), models.pool, true),
              sampled(*models.load({}), models.pool, false));
    EXPECT_EQ(sampled(*models.load({2, 2}), models.pool, true),
              sampled(*models.load({2}), models.pool, false));
  }
}

// Only GGUF files order their value heads so.
TEST(SplitModel, TiledRecurrentHeadsStayWithTheirKeys) {
  const SplitModels models(kHybrid);
  ModelConfig config = read_model_config(models.folder.path());
  config.recurrent.tiled_heads = true;
  const auto last_row_of = [&](int ranks, Communicator* channel) {
    ThreadPool pool(1);
    const auto decoder = load_decoder(*random_checkpoint(config), models.folder.path(),
                                      {.parallel = {ranks}}, pool, channel);
    const std::vector<float> logits = logits_of_text(*decoder, decoder->cache_layout());
    const Slice tokens = decoder->weights().shard.vocabulary;
    return std::pair(tokens, std::vector(logits.end() - tokens.count, logits.end()));
  };
  const std::vector<float> whole = last_row_of(1, nullptr).second;
  on_ranks(2, [&](Communicator& channel) {
    const auto [tokens, logits] = last_row_of(2, &channel);
    EXPECT_LT(relative_error(logits, std::span(whole).subspan(tokens.first, tokens.count)), 1e-3);
  });
}

TEST(SplitModel, ARankThatCannotLoadSaysWhy) {
  SplitModels models({"plain", "llama"});
  ThreadCluster cluster(2, [](Communicator& channel) {
    follow_model(channel, 1, [](const auto&) -> std::filesystem::path { fail("no disk"); });
  });
  EXPECT_ERROR(models.load({2}, &cluster), "rank 1: no disk");
  EXPECT_ERROR(models.load({5}), "use 1 to 4");
}

/// A channel that fails once it is told to.
class BreakableChannel final : public Communicator {
 public:
  BreakableChannel(Communicator& inner, const std::atomic<bool>& broken)
      : inner_(inner), broken_(broken) {}

  const Placement& placement() const override { return inner_.placement(); }
  void send(int to, std::span<const std::byte> bytes) override { inner_.send(to, bytes); }
  void receive(int from, std::span<std::byte> bytes) override { inner_.receive(from, bytes); }
  void abort(std::string_view reason) override { inner_.abort(reason); }
  bool has_failed() const override { return inner_.has_failed(); }

  void wait() override {
    inner_.wait();
    if (broken_ && placement().rank == placement().size - 1) fail("its device is lost");
  }

 private:
  Communicator& inner_;
  const std::atomic<bool>& broken_;
};

TEST(SplitModel, ARankThatFailsEndsEveryRequestWithItsReason) {
  for (const ParallelSizes sizes : {ParallelSizes{4, 1}, {2, 2}}) {
    SplitModels models({"plain", "llama"});
    std::atomic<bool> broken = false;
    ThreadCluster cluster(4, [&](Communicator& channel) {
      BreakableChannel breakable(channel, broken);
      follow_model(breakable, 1, std::identity());
    });
    const std::unique_ptr<Model> model = models.load(sizes, &cluster);
    Engine engine(*model, models.pool, {.max_model_len = 200}, {});
    const auto run = [&] {
      return collect(*engine.submit(test_request(1, 20, 4, kTinyVocabSize)));
    };
    EXPECT_EQ(run().finish, FinishReason::length);
    broken = true;
    for (int request = 0; request < 2; ++request) {
      const GenerationUpdate result = run();
      EXPECT_EQ(result.finish, FinishReason::error);
      EXPECT_EQ(result.error, "rank 3 failed: its device is lost");
    }
  }
}

TEST(SplitModel, EveryRankGivesBlocksBack) {
  constexpr int kRows = 40;
  for (const ParallelSizes sizes : {ParallelSizes{1, 1}, {2, 1}, {1, 2}}) {
    SplitModels models({"plain", "llama"});
    const std::unique_ptr<Model> model = models.load(sizes);
    // Enough that the pages at the pool's two ends, which stay, are few.
    const int blocks = static_cast<int>((size_t{16} << 20) / model->kv_block_bytes());
    model->reserve({kRows, 1, kRows, blocks});
    ASSERT_TRUE(model->host_memory());
    SoloBatch solo(model->cache_layout(), kRows, kRows);
    const std::vector<TokenId> text = test_request(1, kRows, 0, kTinyVocabSize).prompt;
    // The last row's logits, from the keys and values that an earlier step left.
    const auto logits_after = [&](const std::vector<BlockRange>& released) {
      model->forward(solo.next(std::span(text).first(kRows - 1), 0, 0));
      model->release_blocks(released);
      model->forward(solo.next(std::span(text).last(1), kRows - 1, 1));
      const std::span<const float> logits = model->logits(0, 1);
      return std::vector(logits.begin(), logits.end());
    };
    const std::vector<float> kept = logits_after({});
    EXPECT_NE(logits_after({{0, blocks}}), kept);
    EXPECT_EQ(logits_after({{solo.blocks(), blocks}}), kept);
  }
}

}  // namespace
}  // namespace tokenmill
