#include "backend/cuda/head_products.h"

#include <algorithm>

#include "backend/cuda/kernels/by_head.h"
#include "backend/cuda/products.h"
#include "backend/cuda/row_maps.h"
#include "base/arithmetic.h"

namespace tokenmill::cuda {

static_assert(kHeadOutputsUnit % kOutputStep == 0);

size_t HeadProducts::scratch_bytes(const AttentionShape& shape, int rows) {
  if (!shape.is_latent) return 0;
  const size_t each = sizeof(uint16_t) * round_up(shape.head_dim, kInputStep) + sizeof(float) +
                      sizeof(ExpertTile) + sizeof(int32_t);
  return shape.heads * (rows * each + sizeof(MatrixView));
}

void HeadProducts::make_room(int heads, int inputs) {
  if (heads <= heads_ && inputs <= inputs_) return;
  context_.queue.finish();
  heads = std::max(heads, heads_);
  inputs = std::max(inputs, inputs_);
  heads_ = inputs_ = 0;
  const Gpu& gpu = context_.gpu;
  const size_t runs = static_cast<size_t>(max_rows_) * heads;
  staged_.reset();
  staged_ = gpu.allocate<uint16_t>(runs * inputs);
  scales_ = gpu.allocate<float>(runs);
  matrices_ = gpu.allocate<MatrixView>(heads);
  tiles_ = gpu.allocate<ExpertTile>(runs);
  tile_count_ = gpu.allocate<int32_t>(1);
  sorted_ = gpu.allocate<int32_t>(runs);
  heads_ = heads;
  inputs_ = inputs;
}

void HeadProducts::multiply(const HeadLinear& product, const Matrix& matrix, int rows,
                            BufferId output) {
  if (rows == 0) return;
  make_room(product.heads, matrix.view.inputs);
  CommandQueue& queue = context_.queue;
  queue.begin_op("products by head", static_cast<double>(stored_bytes(matrix.view)),
                 2.0 * matrix.outputs * matrix.inputs * rows);
  MatrixView part = matrix.view;
  part.outputs /= product.heads;
  const int padded = padded_rows(rows);
  const bool large = padded > 2 * product_tile(false).rows;
  const int tile_rows = product_tile(large).rows;
  queue.launch(stage_heads_kernel(),
               {padded, ceil_div(product.heads, kStagedHeadsAtOnce), 1, kStagedHeadsAtOnce * kWarp},
               {part, matrix.order, runs_of(context_.buffers, product.input), queue.count(rows),
                staged_.get(), scales_.get(), matrices_.get(), tiles_.get(), tile_count_.get(),
                sorted_.get(), matrix.inputs, product.heads, tile_rows});
  // A row for each head of each row is the output's own layout.
  queue.launch(product_kernel(part.format, large),
               product_launch(part, large, product.heads * ceil_div(padded, tile_rows), 1),
               {part,
                staged_.get(),
                context_.buffers.address(output),
                tile_count_.get(),
                part.inputs / kInputStep,
                0,
                {matrices_.get(), tiles_.get(), sorted_.get(), scales_.get(), 1}});
}

}  // namespace tokenmill::cuda
