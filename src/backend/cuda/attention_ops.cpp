#include "backend/cuda/attention_ops.h"

#include <algorithm>
#include <cmath>

#include "backend/cuda/refusals.h"
#include "base/arithmetic.h"

namespace tokenmill::cuda {

void AttentionOps::require(const AttentionShape& shape) {
  require_op(shape.head_dim <= kMaxHeadDim, "attention for heads wider than 256", shape.head_dim);
}

size_t AttentionOps::block_bytes(const AttentionShape& shape) const {
  return KvPages::block_bytes(shape, context_.options.kv_type);
}

size_t AttentionOps::scratch_bytes(const AttentionShape& shape, int rows) const {
  return KvPages::scratch_bytes(rows, shape.heads * shape.head_dim);
}

char* AttentionOps::allocate(const AttentionShape& shape, const KvPages::Limits& limits) {
  return caches_.emplace_back(shape, context_.options.kv_type, limits, context_.gpu, context_.queue)
      .blocks();
}

void AttentionOps::rotate_and_store(const Attention& attention) {
  CommandQueue& queue = context_.queue;
  const Buffers& buffers = context_.buffers;
  queue.begin_op("rotate and store");
  const CacheView view = view_of(attention);
  const int pairs = attention.rotated_pairs.value_or(view.head_dim / 2);
  const auto heads = [&](BufferId buffer, const std::optional<Norm>& norm) {
    return RotatedHeads{buffers.address(buffer), norm ? buffers.values(norm->weight) : nullptr,
                        norm ? norm->epsilon : 0};
  };
  const int runs = ceil_div(view.heads + view.kv_heads, kRotateThreads / kWarp);
  queue.launch(rotate_kernel(), {padded_rows(context_.rows()), runs, 1, kRotateThreads},
               {view, heads(attention.queries, attention.query_norm),
                heads(attention.keys, attention.key_norm), buffers.address(attention.values),
                buffers.address(attention.rotations), queue.count(context_.rows()),
                buffers.width(attention.rotations), pairs});
}

void AttentionOps::attend(const Attention& attention, bool /*logit_rows_only*/, BufferId output) {
  const Buffers& buffers = context_.buffers;
  const CacheView view = view_of(attention);
  if (context_.options.profile != nullptr) begin_attention(view, attention.window);
  const float plain_scale = 1 / std::sqrt(static_cast<float>(view.head_dim));
  const float factor = attention.scale != 0 ? attention.scale : plain_scale;
  const float cap = attention.softcap;
  pages(attention).attend(context_.batch,
                          {.cache = view,
                           .gates = attention.gates ? buffers.address(*attention.gates) : nullptr,
                           .output = buffers.address(output),
                           .window = attention.window,
                           .scale = cap != 0 ? factor / cap : factor * kLog2E,
                           .cap = cap * kLog2E});
}

CacheView AttentionOps::view_of(const Attention& attention) {
  return pages(attention).view(context_.batch, attention.layer, attention.group);
}

void AttentionOps::begin_attention(const CacheView& view, int window) {
  const Batch& batch = *context_.batch.host;
  const auto seen = [&](int row) {
    return window == 0 ? batch.positions[row] + 1 : std::min(window, batch.positions[row] + 1);
  };
  double read = 0;
  double scored = 0;
  for (const Batch::Sequence& sequence : batch.sequences) {
    read += seen(sequence.first_row + sequence.row_count - 1);
  }
  for (int row = 0; row < batch.rows(); ++row) scored += seen(row);
  context_.queue.begin_op(
      "attention", read / kPageTokens * view.kv_heads * page_bytes(view.padded_dim, view.is_int8),
      4 * scored * view.heads * view.head_dim);
}

}  // namespace tokenmill::cuda
