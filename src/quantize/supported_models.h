#pragma once

#include <string_view>

#include "formats/model_config.h"

namespace tokenmill::quantize {

/// The configuration with GGUF's name for its architecture. Fails unless the model computes as
/// Llama does, which is all that calibration and the writer know.
ModelConfig writable_config(std::string_view source, ModelConfig config);

}  // namespace tokenmill::quantize
