#pragma once

#include <optional>
#include <span>
#include <string>

#include "backend/cuda/command_queue.h"
#include "backend/cuda/gemm.h"
#include "backend/cuda/kernels/product.h"
#include "backend/cuda/matrices.h"

namespace tokenmill::cuda {

struct Product {
  const Matrix* matrix;
  const float* bias;
  float* output;
  bool accumulate = false;
  Activation activation = Activation::none;
  bool is_factor = false;     ///< Multiplies the product before it, and has no output of its own.
  bool is_router = false;     ///< Keeps its inputs at 16 bits, and its sums at 32.
  bool is_read_once = false;  ///< As in FinishedOutput.
};

/// Queues the rounding of rows for a product. If the last command makes those rows, it does both.
/// `is_only_stage` says that the op at hand reads them in no other way.
void queue_stage(CommandQueue& queue, const StageArgs& args, int padded,
                 bool is_only_stage = false);

Launch product_launch(const MatrixView& matrix, bool large, int row_tiles, int splits);

/// Names the kernel and the tile that multiply this many rows by the matrix alone.
std::string product_variant(const Gpu& gpu, const Matrix& matrix, int rows);

/// A product is three steps: rows are staged, multiplied into sums, and finished from those.
class Products {
 public:
  Products(const Gpu& gpu, CommandQueue& queue, const Matrices& matrices);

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

  std::optional<GemmType> gemm_type_of(const Product& product) const;
  bool shares_stage(const Product& last, const Product& next) const;
  bool continues(const Product& last, const Product& next) const;
  size_t row_sums_bytes(std::span<const Product> products) const;
  size_t sums_bytes(int rows) const;
  void run_slice(Slice slice, int first_row, std::span<const Product> products);
  void stage(const Slice& slice, const Product& product, float* scales, bool is_only_stage);
  Term multiply_by_gemm(Slice& slice, const Matrix& matrix, GemmType type);
  Term multiply_by_mma(Slice& slice, const MatrixView& matrix, size_t spare_bytes);

  const Gpu& gpu_;
  CommandQueue& queue_;
  size_t most_inputs_ = 0;
  size_t most_outputs_ = 0;
  DeviceArray<uint16_t> staged_;
  DeviceArray<float> input_scales_;  ///< For each product that may stage the input anew.
  DeviceArray<float> step_scales_;
  DeviceArray<char> sums_;
  size_t sums_capacity_ = 0;
  int max_rows_ = 0;
};

}  // namespace tokenmill::cuda
