#include <fmt/ranges.h>

#include "backend/op_suite.h"
#include "cuda/checks/tiny_model.h"
#include "formats/model_files.h"
#include "model/encoder/text_encoder.h"
#include "support/temp_dir.h"
#include "support/write_file.h"

namespace tokenmill {
namespace {

/// A BERT reranker of two layers.
void write_tiny_bert(const TempDir& folder) {
  constexpr int kWidth = 64;
  write_file(folder / "config.json", R"({
      "model_type": "bert", "architectures": ["BertForSequenceClassification"], "num_labels": 8,
      "vocab_size": 100, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2,
      "num_attention_heads": 2, "max_position_embeddings": 48})");
  std::vector<std::string> entries;
  std::string data;
  const auto add = [&](const std::string& name, const std::vector<int>& shape, float mean = 0) {
    std::vector<float> values =
        normal_values(shape.size() == 1 ? shape[0] : shape[0] * shape[1], entries.size());
    for (float& value : values) value = mean + value / 8;
    const size_t start = data.size();
    data += raw_bytes(values);
    entries.push_back(
        fmt::format(R"("{}": {{"dtype": "F32", "shape": [{}], "data_offsets": [{}, {}]}})", name,
                    fmt::join(shape, ","), start, data.size()));
  };
  const auto add_linear = [&](const std::string& module, int outputs) {
    add(module + ".weight", {outputs, kWidth});
    add(module + ".bias", {outputs});
  };
  const auto add_norm = [&](const std::string& module) {
    add(module + "LayerNorm.weight", {kWidth}, 1);
    add(module + "LayerNorm.bias", {kWidth});
  };
  add("embeddings.word_embeddings.weight", {100, kWidth});
  add("embeddings.position_embeddings.weight", {48, kWidth});
  add("embeddings.token_type_embeddings.weight", {2, kWidth});
  add_norm("embeddings.");
  for (const std::string layer : {"encoder.layer.0.", "encoder.layer.1."}) {
    for (const char* module : {"attention.self.query", "attention.self.key", "attention.self.value",
                               "attention.output.dense", "intermediate.dense", "output.dense"}) {
      add_linear(layer + module, kWidth);
    }
    add_norm(layer + "attention.output.");
    add_norm(layer + "output.");
  }
  add_linear("pooler.dense", kWidth);
  add_linear("classifier", 8);
  write_file(folder / "model.safetensors",
             safetensors_bytes(fmt::format("{{{}}}", fmt::join(entries, ",")), data));
}

struct Encoded {
  std::vector<float> rows;
  std::vector<float> logits;
};

/// Of texts with these lengths, whose second halves have another token type.
Encoded encode(const TempDir& folder, Device device, const std::vector<int>& lengths) {
  ThreadPool pool(1);
  TextEncoder encoder(folder.path(), {.backend = {device}}, pool);
  encoder.reserve({64, 3, 48});
  PackedBatch packed;
  std::vector<TokenId> types;
  for (const int length : lengths) {
    packed.add(test_request(length, length, 0).prompt);
    for (int i = 0; i < length; ++i) types.push_back(2 * i / length);
  }
  Encoded result;
  append(result.rows, encoder.encode(packed, types));
  append(result.logits, encoder.classify(packed, types));
  return result;
}

TEST(CudaEncoder, MatchesTheReferenceWithTheSameBitsInAnyBatch) {
  const TempDir folder;
  write_tiny_bert(folder);
  const std::vector<int> lengths = {5, 37, 18};
  const Encoded all = encode(folder, Device::cuda, lengths);
  const Encoded expected = encode(folder, Device::reference, lengths);
  EXPECT_LT(relative_error(all.rows, expected.rows), kModelError);
  EXPECT_LT(relative_error(all.logits, expected.logits), kModelError);
  const Encoded last = encode(folder, Device::cuda, {lengths.back()});
  EXPECT_TRUE(same_bits(last.rows, std::span(all.rows).last(last.rows.size())));
  EXPECT_TRUE(same_bits(last.logits, std::span(all.logits).last(last.logits.size())));
}

}  // namespace
}  // namespace tokenmill
