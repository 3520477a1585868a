#pragma once

#include "backend/cuda/kernels/kernel.h"

namespace tokenmill::cuda {

/// As in RowMap.
enum class MapMode : int32_t { assign, add, multiply, scale, clamp };

inline constexpr int kMapValuesAtOnce = 4;

BEGIN_ARGUMENTS
/// Runs of values in each row of a buffer.
struct Runs {
  float* first;
  int32_t row_stride;
  int32_t run_stride;
};

/// A thread takes kMapValuesAtOnce values. The grid is rows and parts of all of a row's runs.
struct MapValuesArgs {
  Runs input;
  Runs output;
  const int32_t* rows;
  int32_t width;
  int32_t runs;
  MapMode mode;
  float factor;
  float lowest;
  float highest;
};

/// A block normalises a run. The grid is rows and runs.
struct MapNormedArgs {
  Runs input;
  Runs output;
  const float* weight;  ///< Or null, as are the next two.
  const float* bias;    ///< Makes it a LayerNorm.
  const float* gates;   ///< Laid out as the output is. Their SiLUs multiply the result.
  const int32_t* rows;
  int64_t weight_stride;  ///< From run to run.
  int32_t width;
  MapMode mode;  ///< Assigns or adds.
  float factor;
  float epsilon;
};
END_ARGUMENTS

Kernel<MapValuesArgs> map_values_kernel();
Kernel<MapNormedArgs> map_normed_kernel();

}  // namespace tokenmill::cuda
