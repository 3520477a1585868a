#pragma once

#include <span>

#include "backend/cuda/command_queue.h"
#include "backend/cuda/kernels/product.h"
#include "backend/cuda/matrices.h"

namespace tokenmill::cuda {

struct Product {
  const Matrix* matrix;
  const float* bias;
  float* output;
  bool accumulate = false;
  Nonlinearity nonlinearity = Nonlinearity::none;
  bool is_factor = false;  ///< Multiplies the product before it, and has no output of its own.
  bool avoids_blas = false;
};

/// Queues the rounding of rows for a product. If the last command makes those rows, it does both.
void queue_stage(CommandQueue& queue, const StageArgs& args, int padded);

Launch product_launch(const MatrixView& matrix, bool large, int row_tiles, int splits);

/// A product is three steps: rows are staged, multiplied into sums, and finished from those.
class Products {
 public:
  Products(const Gpu& gpu, CommandQueue& queue, const Matrices& matrices, bool may_use_blas);

  size_t scratch_bytes(int rows) const;
  void reserve(int rows);

  /// At most kMaxFinishedOutputs products of one input.
  void run(const NormedRows& input, int rows, std::span<const Product> products);

 private:
  struct Slice {
    NormedRows input;
    const int32_t* rows;
    int padded;
    size_t used_bytes = 0;  ///< Of the sums.
  };

  bool uses_blas(const MatrixView& matrix) const;
  bool uses_blas(const Product& product) const;
  bool stages_fp8(const Product& product) const;
  bool continues(const Product& last, const Product& next) const;
  size_t sums_bytes(int rows) const;
  void run_slice(Slice slice, int first_row, std::span<const Product> products);
  Term multiply(Slice& slice, const MatrixView& matrix, bool through_blas, size_t spare_bytes);

  const Gpu& gpu_;
  CommandQueue& queue_;
  bool may_use_blas_;
  size_t most_inputs_ = 0;
  size_t most_outputs_ = 0;
  DeviceArray<uint16_t> staged_;
  DeviceArray<float> input_scales_;  ///< For each product that may stage the input anew.
  DeviceArray<char> sums_;
  size_t sums_capacity_ = 0;
  int max_rows_ = 0;
};

}  // namespace tokenmill::cuda
