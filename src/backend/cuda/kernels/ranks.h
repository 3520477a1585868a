#pragma once

#include "backend/cuda/kernels/kernel.h"

namespace tokenmill::cuda {

inline constexpr int kRankThreads = 256;

BEGIN_ARGUMENTS
/// target = parts[0] + parts[1] + ..., in that order; with one part, a copy. The grid is rows and
/// runs of kRankThreads columns.
struct SumPartsArgs {
  const float* parts;
  float* target;
  const int32_t* rows;
  int64_t part_stride;
  int32_t count;
  int32_t width;
  int32_t row_stride;
  int32_t target_stride;
};
END_ARGUMENTS

Kernel<SumPartsArgs> sum_parts_kernel();

}  // namespace tokenmill::cuda
