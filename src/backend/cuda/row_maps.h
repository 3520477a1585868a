#pragma once

#include "backend/cuda/context.h"
#include "backend/cuda/kernels/row_maps.h"

namespace tokenmill::cuda {

Runs runs_of(const Buffers& buffers, const Columns& columns);

/// The SiLUs of `gates`, a buffer as wide as the output's, multiply the result of a map's norm.
void queue_map(Context& context, const RowMap& map, int rows, std::optional<BufferId> gates = {});

}  // namespace tokenmill::cuda
