#pragma once

#include "model/checkpoint/checkpoint.h"

namespace tokenmill::quantize {

/// The same model with the value heads of its delta-rule layers, if any, in GGUF's order. That
/// moves columns too, so it must come before they are quantized.
std::unique_ptr<Checkpoint> with_tiled_heads(std::unique_ptr<Checkpoint> source);

}  // namespace tokenmill::quantize
