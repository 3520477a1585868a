#pragma once

#include <optional>

#include "backend/cuda/hopper/gemm.h"
#include "backend/cuda/matrices.h"

// Which products go through CUTLASS, and how. Of all this, only the tile depends on the rows.
namespace tokenmill::cuda {

/// None if the GPU, the build or the matrix leaves it to kernels/product.cu.
std::optional<GemmType> gemm_type(const Gpu& gpu, const Matrix& matrix);

bool takes_large_gemm_tile(GemmType type, const MatrixView& matrix, int rows);

/// A power of two, in units of which no sum of this many products can overflow fp16.
float gemm_sum_unit(GemmType type, int inputs);

void start_gemm(const GemmArgs& args, cudaStream_t stream);

}  // namespace tokenmill::cuda
