#pragma once

#include <span>

#include "base/batch.h"
#include "model/config.h"

// What images change in a decoder's first buffers, which are in the host's memory.
namespace tokenmill {

/// Copies the batch's given rows over their tokens' embeddings.
void place_given_rows(const Batch& batch, std::span<float> embeddings);

/// Does Backend::compute_rotations() again for the rows that have rotary positions of their own.
void apply_rotary_positions(const Batch& batch, const ModelConfig& config,
                            std::span<float> rotations);

}  // namespace tokenmill
