#pragma once

#include <compare>
#include <cstdint>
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

/// Products through cuBLASLt.
class Blas {
 public:
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;

  explicit Blas(const Gpu& gpu);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  /// The first product of a shape chooses its algorithm for good.
  void multiply(const BlasProduct& product, cudaStream_t stream);

 private:
  class Library;

  std::unique_ptr<Library> library_;
};

}  // namespace tokenmill::cuda
