#pragma once

#include <string_view>

#include "formats/gguf.h"
#include "formats/model_config.h"
#include "formats/tensor_layout.h"

namespace tokenmill {

// Tensors that belong to the configuration.
inline constexpr std::string_view kGgufRopeDivisors = "rope_freqs.weight";
inline constexpr std::string_view kGgufShortRopeDivisors = "rope_factors_short.weight";
inline constexpr std::string_view kGgufLongRopeDivisors = "rope_factors_long.weight";

/// The model that the file's metadata and tensor names describe. Refuses what the engine would get
/// wrong. All parts of a split model must be open.
ModelConfig config_from_gguf(const GgufFile& file);

/// For a configuration from config_from_gguf().
TensorLayout gguf_layout(const ModelConfig& config);

}  // namespace tokenmill
