#pragma once

#include "backend/cuda/context.h"
#include "backend/cuda/kernels/product.h"
#include "backend/cuda/matrices.h"

namespace tokenmill::cuda {

/// Backend::linear_by_head(). To the product's kernel, heads are experts that every row has chosen.
class HeadProducts {
 public:
  explicit HeadProducts(Context& context) : context_(context) {}

  /// For latent attention, whose products read no more of a head than the cache holds.
  static size_t scratch_bytes(const AttentionShape& shape, int rows);

  /// Only a product tells its number of heads, so the first ones take the memory.
  void reserve(int rows) { max_rows_ = rows; }

  void multiply(const HeadLinear& product, const Matrix& matrix, int rows, BufferId output);

 private:
  void make_room(int heads, int inputs);

  Context& context_;
  int max_rows_ = 0;
  int heads_ = 0;  ///< What there is room for, as is the next.
  int inputs_ = 0;
  DeviceArray<uint16_t> staged_;
  DeviceArray<float> scales_;
  DeviceArray<MatrixView> matrices_;
  DeviceArray<ExpertTile> tiles_;
  DeviceArray<int32_t> tile_count_;
  DeviceArray<int32_t> sorted_;
};

}  // namespace tokenmill::cuda
