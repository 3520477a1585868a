#pragma once

#include <cublasLt.h>

#include <compare>
#include <cstdint>
#include <map>
#include <memory>

#include "backend/cuda/gpu.h"

namespace tokenmill::cuda {

/// sums[row][output] = inputs[row] . weights[output], all three dense and aligned to 256 bytes.
/// fp16 gives fp32 sums, and FP8 gives BF16.
struct BlasProduct {
  struct Shape {
    int32_t outputs;  ///< A multiple of 16, as is the next.
    int32_t inputs;
    int32_t rows;
    int32_t is_fp8;

    auto operator<=>(const Shape&) const = default;
  };

  Shape shape;
  const void* weights;
  const void* inputs;
  void* sums;
};

template <typename Handle>
using BlasOwned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Products through cuBLASLt.
class Blas {
 public:
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;

  explicit Blas(const Gpu& gpu);

  /// The first product of a shape chooses its algorithm for good.
  void multiply(const BlasProduct& product, cudaStream_t stream);

 private:
  struct Plan {
    BlasOwned<cublasLtMatmulDesc_t> operation;
    BlasOwned<cublasLtMatrixLayout_t> weights;
    BlasOwned<cublasLtMatrixLayout_t> inputs;
    BlasOwned<cublasLtMatrixLayout_t> sums;
    cublasLtMatmulAlgo_t algorithm;
  };

  Plan plan(const BlasProduct::Shape& shape) const;

  DeviceArray<char> workspace_;
  BlasOwned<cublasLtHandle_t> handle_;
  BlasOwned<cublasLtMatmulPreference_t> preference_;
  std::map<BlasProduct::Shape, Plan> plans_;
};

}  // namespace tokenmill::cuda
