#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/batch.h"
#include "model/model.h"
#include "model/shard.h"

namespace tokenmill {

/// An empty batch that holds any step within the limits without allocating.
Batch batch_with_room(const ModelLimits& limits, const CacheLayout& layout);

/// The first row from `row` on before which the batch may be cut: not among an image's rows, which
/// may see each other.
int next_cut(const Batch& batch, int row);

/// Makes `part` a step of its own from the rows between two such cuts. Running a batch's parts in
/// order gives what running the batch does, since no row depends on a later part.
void cut_batch(const Batch& batch, const CacheLayout& layout, Slice rows, Batch& part);

/// The most values that encode_batch() gives for a batch of this one's capacity.
size_t encoded_capacity(const Batch& batch);

/// For another rank of the same build. Both replace what their target held.
void encode_batch(const Batch& batch, std::vector<int32_t>& encoded);
void decode_batch(std::span<const int32_t> encoded, Batch& batch);

}  // namespace tokenmill
