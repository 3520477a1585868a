#pragma once

#include "backend/cuda/kernels/pages.h"
#include "backend/cuda/kernels/rows.h"

namespace tokenmill::cuda {

inline constexpr int kRotateWarps = 4;

BEGIN_ARGUMENTS
struct NormedHeads {
  Term term;
  const float* weight;  ///< Null for no norm.
  const float* bias;    ///< Null for RMSNorm.
  double epsilon;
};

/// Finishes, normalises, rotates and stores. A warp takes one head of the queries, keys or values,
/// through its own floats of shared memory. The grid is rows and runs of heads.
struct RotateArgs {
  CacheView cache;
  NormedHeads queries;
  NormedHeads keys;
  Term values;
  Term gates;
  float* finished_gates;  ///< Null if the gates are not to be finished here.
  const float* rotations;
  const int32_t* rows;
  int32_t rotations_width;
  int32_t pairs;
  int32_t first_rotated;
  int32_t adjacent_pairs;
  int64_t warps;  ///< For each row. Keys and values past them are not stored.
};
END_ARGUMENTS

Kernel<RotateArgs> rotate_kernel(PageFormat format);

}  // namespace tokenmill::cuda
