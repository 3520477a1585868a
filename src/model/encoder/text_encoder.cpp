#include "model/encoder/text_encoder.h"

#include <array>
#include <cmath>

#include "formats/tensor_views.h"
#include "model/checkpoint/weight_files.h"

namespace tokenmill {

TextEncoder::TextEncoder(const std::filesystem::path& folder, const ModelOptions& options,
                         ThreadPool& pool)
    : settings_(read_text_encoder_config(folder)), encoder_(settings_.layers) {
  using Kind = Scope::Kind;
  const Scope root = encoder_.scope();
  const int width = config().hidden_size;
  const auto table = [&](const char* module, int rows, Kind kind) {
    return root.linear(module, rows, width, false, kind).weight;
  };
  embeddings_ = table("embed_tokens", config().vocab_size, Kind::embeddings);
  if (config().learned_positions) {
    const int unused = settings_.padding ? *settings_.padding + 1 : 0;
    positions_ = table("embed_positions", config().max_positions + unused, Kind::positions);
    types_ = table("embed_types", settings_.token_types, Kind::positions);
  }
  embedding_norm_ = root.norm("embed_norm", width);
  encoder_.note_input_norm(embedding_norm_);
  if (!config().norms_last) final_norm_ = root.norm("norm", width);
  if (labels() > 0) {
    pooler_ = root.linear("pooler", width, width, settings_.pooler_bias, Kind::unquantized);
    if (!config().norms_last) pooler_norm_ = root.norm("pooler_norm", width);
    classifier_ = root.linear("classifier", labels(), width, true, Kind::unquantized);
    pooled_ = root.buffer("pooled", width);
    logits_ = root.buffer("logits", labels());
  }

  const WeightFiles files(folder);
  const auto find = [&](const std::string& name, int64_t rows, int64_t columns) {
    if (!settings_.norm_bias && name.ends_with("norm.bias")) {
      return vector_tensor(name, std::vector<float>(columns));
    }
    return files.declared(settings_.layout, config(), name, rows, columns);
  };
  encoder_.load(find, options, pool);
}

void TextEncoder::embed(const PackedBatch& packed, std::span<const TokenId> types) {
  Backend& backend = encoder_.backend();
  const Batch& batch = packed.batch();
  lookups_.tokens = batch.tokens;
  lookups_.positions = batch.positions;
  if (const std::optional<int> padding = settings_.padding) {
    for (int row = 0, last = 0; row < batch.rows(); ++row) {
      if (batch.positions[row] == 0) last = *padding;
      lookups_.positions[row] = batch.tokens[row] == *padding ? *padding : ++last;
    }
  }
  backend.begin_step(lookups_);
  backend.embed(embeddings_, encoder_.residual());
  if (positions_ && types_) {
    backend.add_positions(*positions_, encoder_.residual());
    // A tokenizer may give a pair two types for a model that has one.
    for (int row = 0; row < batch.rows(); ++row) {
      lookups_.positions[row] = types.empty() ? 0 : std::min(types[row], settings_.token_types - 1);
    }
    backend.begin_step(lookups_);
    backend.add_positions(*types_, encoder_.residual());
  }
  encoder_.begin(packed);
  encoder_.normalise(embedding_norm_, batch.rows());
}

void TextEncoder::resume(const PackedBatch& packed, std::span<const TokenId> types, Paused from) {
  if (from.layer == 0) {
    embed(packed, types);
  } else {
    encoder_.begin(packed);
    encoder_.backend().write(encoder_.residual(), from.residual);
  }
  encoder_.rotate_by_position();
}

std::vector<float> TextEncoder::advance(const PackedBatch& packed, std::span<const TokenId> types,
                                        Paused from) {
  resume(packed, types, from);
  const int rows = encoder_.run_layers(from.layer, from.layer + 1);
  const std::span<const float> residual = encoder_.backend().read(encoder_.residual(), rows);
  return {residual.begin(), residual.end()};
}

std::span<const float> TextEncoder::encode(const PackedBatch& packed,
                                           std::span<const TokenId> types, Paused from) {
  resume(packed, types, from);
  const int rows = encoder_.run_layers(from.layer, config().layers);
  if (final_norm_) encoder_.normalise(*final_norm_, rows);
  return encoder_.backend().read(encoder_.residual(), rows);
}

std::span<const float> TextEncoder::classify(PackedBatch& packed, std::span<const TokenId> types,
                                             Paused from) {
  const std::vector<Batch::Sequence>& sequences = packed.batch().sequences;
  const int count = static_cast<int>(sequences.size());
  const size_t width = config().hidden_size;
  Backend& backend = encoder_.backend();
  if (!settings_.classifies_mean) {
    for (const Batch::Sequence& sequence : sequences) packed.want(sequence.first_row);
  }
  const std::span<const float> hidden = encode(packed, types, from);
  if (settings_.classifies_mean) {
    std::vector<float> means(count * width);
    for (int index = 0; index < count; ++index) {
      const Batch::Sequence& sequence = sequences[index];
      const float share = 1 / static_cast<float>(sequence.row_count);
      const auto rows = hidden.subspan(sequence.first_row * width, sequence.row_count * width);
      for (size_t i = 0; i < rows.size(); ++i) means[index * width + i % width] += share * rows[i];
    }
    backend.write(encoder_.residual(), means);
  }
  backend.linear({"pooler", encoder_.residual(), 0, count},
                 std::array{LinearOutput{pooler_, pooled_, false, settings_.pooler_activation}});
  if (settings_.pooler_activation == Activation::none) {
    const std::span<float> pooled = backend.read(pooled_, count);
    for (float& value : pooled) value = std::tanh(value);
    if (backend.accelerator() != nullptr) backend.write(pooled_, pooled);
  }
  backend.linear({"classifier", pooled_, 0, count, pooler_norm_},
                 std::array{LinearOutput{classifier_, logits_}});
  return backend.read(logits_, count);
}

}  // namespace tokenmill
