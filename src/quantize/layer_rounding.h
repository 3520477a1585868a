#pragma once

#include <map>
#include <span>

#include "base/thread_pool.h"
#include "quantize/tensors.h"

namespace tokenmill::quantize {

/// By the model's names, each tensor's rows as GGUF encodes them.
using RoundedLayer = std::map<std::string, std::vector<std::byte>>;

/// Rounds the parts of one layer's `tensors` to their types. If there are residual `states`, takes
/// them through the layer and rounds for the inputs they give; the norms and biases then change to
/// undo the columns' scales.
RoundedLayer round_layer(const Checkpoint& checkpoint, std::span<const FileTensor> tensors,
                         std::vector<Matrix>& states, ThreadPool& pool);

}  // namespace tokenmill::quantize
