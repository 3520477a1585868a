#pragma once

#include "backend/cuda/context.h"
#include "backend/cuda/products.h"

namespace tokenmill::cuda {

/// A model's matrices, and the ops of Backend that read one each.
class LinearOps {
 public:
  LinearOps(Context& context, std::span<const MatrixSource> sources, ThreadPool& pool);

  const Matrices& matrices() const { return matrices_; }
  Products& products() { return products_; }

  size_t scratch_bytes(int rows) const { return products_.scratch_bytes(rows); }
  void reserve(int rows) { products_.reserve(rows); }

  void linear(const LinearInput& input, std::span<const LinearOutput> outputs);
  void gated_linear(const LinearInput& input, const GatedLinear& weights, BufferId output);
  void look_up(MatrixId table, BufferId output, bool adds_positions);

  Product product(const Linear& linear, float* output = nullptr, bool accumulate = false,
                  Activation activation = Activation::none) const;

 private:
  void multiply(const LinearInput& input, std::span<const Product> products);

  Context& context_;
  Matrices matrices_;
  Products products_;
};

}  // namespace tokenmill::cuda
