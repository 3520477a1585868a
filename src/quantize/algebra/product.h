#pragma once

#include "base/thread_pool.h"
#include "quantize/algebra/matrix.h"

// Matrix products on the CPU back end's float kernel. A result's bits depend on its own row and
// column alone, so not on the number of threads.
namespace tokenmill::quantize {

/// The right-hand factor of products, laid out for the kernel.
class Panels {
 public:
  Panels() = default;

  /// For x times the transpose of `matrix`: each of its rows gives an output, as weights do.
  static Panels of_rows(ConstView matrix);
  /// For x times `matrix`.
  static Panels of_columns(ConstView matrix);

  int outputs() const { return outputs_; }
  float at(int output, int input) const { return lines_[index(output, input)].values[output % 16]; }

  /// Adds `inputs` times outputs [first, first + sums.columns) to `sums`. `first` is a multiple of
  /// 16. Inputs beyond `inputs.columns` count as zeros.
  void add_product(ConstView inputs, int first, View sums) const;

 private:
  struct alignas(64) Line {
    float values[16];
  };

  Panels(int outputs, int inputs);
  size_t index(int output, int input) const {
    return static_cast<size_t>(output / 16) * depth_ + input;
  }

  int outputs_ = 0;
  int depth_ = 0;
  std::vector<Line> lines_;
};

void add_product(ConstView inputs, const Panels& panels, View sums, ThreadPool& pool);
Matrix product(ConstView inputs, const Panels& panels, ThreadPool& pool);

/// Adds `factor` times xᵀx to the lower triangle of `sums`, and leaves the rest undefined.
void add_gram(ConstView x, float factor, View sums, ThreadPool& pool);

/// The Cholesky factorization from the last row up: replaces the lower triangle of H with that of
/// F, where H = FᵀF. Returns false if H is not positive definite.
bool reverse_cholesky(View matrix, ThreadPool& pool);

}  // namespace tokenmill::quantize
