#pragma once

#include "quantize/tensors.h"

namespace tokenmill::quantize {

/// All that a GGUF file says about a model besides its weights.
struct ModelDescription {
  GgufMetadata metadata;
  /// By name, the scaling of Llama 3's RoPE and of LongRoPE, which GGUF keeps in tensors.
  std::map<std::string, std::vector<float>> rope_divisors;

  /// Those tensors, and then the `weights`.
  std::vector<GgufTensor> list(std::span<const FileTensor> weights) const;
};

/// Copies a GGUF file's keys, or translates a folder's config.json. Fails, starting with `source`,
/// if reading them back would give another model.
ModelDescription describe_model(const std::filesystem::path& model, const ModelConfig& config,
                                std::string_view source);

/// Adds a folder's tokenizer, chat templates and sampling defaults.
void describe_text(const std::filesystem::path& folder, int vocab_size, GgufMetadata& metadata);

}  // namespace tokenmill::quantize
