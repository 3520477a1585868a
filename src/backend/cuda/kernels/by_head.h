#pragma once

#include "backend/cuda/kernels/product.h"
#include "backend/cuda/kernels/row_maps.h"

namespace tokenmill::cuda {

inline constexpr int kStagedHeadsAtOnce = 4;

BEGIN_ARGUMENTS
/// Rounds each head's inputs as rows of their own, and writes the lists by which the experts'
/// product takes the heads for experts that every row has chosen. A warp takes a head of a row, and
/// the grid is rows and runs of heads.
struct StageHeadsArgs {
  MatrixView matrix;     ///< The first head's part.
  const int32_t* order;  ///< The input at each place, or null.
  Runs input;
  const int32_t* rows;
  uint16_t* staged;
  float* scales;
  MatrixView* matrices;
  ExpertTile* tiles;
  int32_t* tile_count;
  int32_t* sorted;
  int64_t width;
  int32_t heads;
  int32_t tile_rows;
};
END_ARGUMENTS

Kernel<StageHeadsArgs> stage_heads_kernel();

}  // namespace tokenmill::cuda
