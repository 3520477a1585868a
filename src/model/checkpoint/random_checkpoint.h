#pragma once

#include <memory>

#include "model/checkpoint/checkpoint.h"

namespace tokenmill {

/// Any tensor asked for, filled with fixed pseudo-random values that keep activations in a normal
/// range. Matrices have the configuration's floating-point type, or BF16 if that is quantized.
std::unique_ptr<Checkpoint> random_checkpoint(ModelConfig config);

}  // namespace tokenmill
