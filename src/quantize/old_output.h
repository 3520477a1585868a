#pragma once

#include "model/checkpoint/checkpoint.h"
#include "quantize/quantize_model.h"

namespace tokenmill::quantize {

/// Throws UsageError unless what is at the output could be made again from `source`: it must be
/// nothing, or a GGUF file of the same model that is neither an input nor the source's original.
void check_old_output(const QuantizeOptions& options, const Checkpoint& source);

}  // namespace tokenmill::quantize
