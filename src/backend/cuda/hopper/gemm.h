#pragma once

#include <cuda_runtime_api.h>

#include "backend/cuda/kernels/kernel.h"

// Dense products on sm_90's own instructions. A sum runs through the inputs from first to last in
// one block, whatever the tile, so a row's bits do not depend on the other rows.
namespace tokenmill::cuda {

/// Of both the weights and the inputs.
enum class GemmType : int16_t {
  halves,
  fp8,
  fp8_blocks,  ///< The sum over each kScaleBlock inputs is multiplied by two scales.
};

inline constexpr int kScaleBlock = 128;

struct GemmTile {
  int outputs;
  int rows;
};

/// The weights are always the instruction's 64 lines, so that few rows waste little.
HOST_AND_DEVICE constexpr GemmTile gemm_tile(GemmType type, bool large) {
  if (large) return {128, 128};
  return type == GemmType::fp8_blocks ? GemmTile{kScaleBlock, 16} : GemmTile{64, 64};
}

BEGIN_ARGUMENTS
/// sums[row][output] = factor * (staged[row] . weights[output]), rounded to fp16. Every array is
/// dense and aligned to 16 bytes.
struct GemmArgs {
  const void* weights;
  const void* staged;
  const float* weight_scales;  ///< [block of outputs][block of inputs]; aligned to 4 bytes.
  const float* staged_scales;  ///< [block of inputs][row]
  uint16_t* sums;
  int64_t outputs;  ///< A multiple of 8.
  int32_t inputs;   ///< A multiple of kScaleBlock.
  int32_t rows;     ///< A multiple of 4.
  float factor;
  GemmType type;
  int16_t is_large;
};
END_ARGUMENTS

/// Returns null, or why the product did not start. It neither allocates nor waits, so a graph can
/// record it.
const char* try_gemm(const GemmArgs& args, cudaStream_t stream);

}  // namespace tokenmill::cuda
