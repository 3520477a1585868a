#include "backend/cuda/attention_ops.h"

#include <algorithm>
#include <cmath>

#include "backend/cuda/refusals.h"
#include "base/arithmetic.h"

namespace tokenmill::cuda {

void AttentionOps::require(const AttentionShape& shape) {
  for (int index = 0; index < shape.layouts(); ++index) {
    const int dims = shape.layout(index).head_dim;
    if (shape.is_latent) {
      require_op(dims <= kWidestLatent, "attention for latents wider than 576", dims);
    } else {
      require_op(dims <= kWidestHead, "attention for heads wider than 512", dims);
    }
  }
}

size_t AttentionOps::block_bytes(const AttentionShape& shape) const {
  return KvPages::block_bytes(shape, context_.options.kv_type);
}

size_t AttentionOps::scratch_bytes(const AttentionShape& shape, int rows) const {
  return KvPages::scratch_bytes(shape, rows);
}

char* AttentionOps::allocate(const AttentionShape& shape, const KvPages::Limits& limits) {
  return caches_.emplace_back(shape, limits, context_).blocks();
}

void AttentionOps::rotate_and_store(const Attention& attention) {
  const Buffers& buffers = context_.buffers;
  const CacheView view = pages(attention).view(attention);
  const auto heads = [&](BufferId buffer, const std::optional<Norm>& norm) {
    const Term stored{
        .sums = buffers.address(buffer), .row_stride = buffers.width(buffer), .splits = 1};
    if (!norm) return NormedHeads{.term = stored};
    return NormedHeads{stored, buffers.values(norm->weight), buffers.values(norm->bias),
                       norm->epsilon};
  };
  const int stored_heads = (view.format.kind == PageKind::latent ? 1 : 2) * view.kv_heads;
  const int warps = view.heads + (attention.stores ? stored_heads : 0);
  RotateArgs args{.cache = view,
                  .queries = heads(attention.queries, attention.query_norm),
                  .keys = heads(attention.keys, attention.key_norm),
                  .values = heads(attention.values, {}).term,
                  .rotations = buffers.address(attention.rotations),
                  .rows = context_.queue.count(context_.rows()),
                  .rotations_width = buffers.width(attention.rotations),
                  .pairs = attention.rotated_pairs.value_or(view.head_dim / 2),
                  .first_rotated = attention.first_rotated,
                  .adjacent_pairs = attention.adjacent_pairs ? 1 : 0,
                  .warps = warps};
  take_over_finishing(args, gates_of(attention));
  context_.queue.begin_op("rotate and store");
  context_.queue.launch(rotate_kernel(view.format),
                        {padded_rows(context_.rows()), ceil_div(warps, kRotateWarps), 1,
                         kRotateWarps * kWarp, kRotateWarps * 4 * view.format.dims},
                        args);
}

// The op may spoil its queries, keys and values, so nothing misses the rows that are never written.
void AttentionOps::take_over_finishing(RotateArgs& args, const float* gates) {
  const std::optional<FinishArgs> finish = context_.queue.last(finish_kernel());
  if (!finish || finish->rows != args.rows) return;
  RotateArgs fused = args;
  for (const FinishedOutput& output : finish->outputs) {
    if (output.values == nullptr) continue;
    if (output.accumulate != 0 || output.activation != Activation::none ||
        output.factor.sums != nullptr) {
      return;
    }
    bool is_taken = output.values == gates;
    if (is_taken) {
      fused.gates = output.term;
      fused.finished_gates = output.values;
    }
    for (Term* term : {&fused.queries.term, &fused.keys.term, &fused.values}) {
      if (term->sums != output.values) continue;
      *term = output.term;
      is_taken = true;
    }
    if (!is_taken) return;
  }
  context_.queue.drop_last();
  args = fused;
}

void AttentionOps::attend(const Attention& attention, bool /*logit_rows_only*/, BufferId output) {
  const CacheView view = pages(attention).view(attention);
  if (context_.options.profile != nullptr) begin_attention(view, attention);
  const float plain_scale = 1 / std::sqrt(static_cast<float>(view.head_dim));
  const float factor = attention.scale != 0 ? attention.scale : plain_scale;
  const float cap = attention.softcap;
  pages(attention).attend(attention.layout, {.cache = view,
                                             .gates = gates_of(attention),
                                             .sinks = context_.buffers.values(attention.sinks),
                                             .output = context_.buffers.address(output),
                                             .window = attention.window,
                                             .ahead = attention.ahead,
                                             .scale = cap != 0 ? factor / cap : factor * kLog2E,
                                             .cap = cap * kLog2E});
}

const float* AttentionOps::gates_of(const Attention& attention) const {
  return attention.gates ? context_.buffers.address(*attention.gates) : nullptr;
}

void AttentionOps::begin_attention(const CacheView& view, const Attention& attention) {
  const Batch& batch = *context_.batch.host;
  const auto seen = [&](int first_row, int last_row) {
    const int window = attention.window;
    const int first = window == 0 ? 0 : std::max(0, batch.positions[first_row] + 1 - window);
    return batch.last_seen(last_row, attention.ahead) + 1 - first;
  };
  double read = 0;
  double scored = 0;
  for (const Batch::Sequence& sequence : batch.sequences) {
    read += seen(sequence.first_row, sequence.first_row + sequence.row_count - 1);
  }
  for (int row = 0; row < batch.rows(); ++row) scored += seen(row, row);
  context_.queue.begin_op("attention", read / kPageTokens * view.kv_heads * view.format.bytes(),
                          4 * scored * view.heads * view.head_dim);
}

}  // namespace tokenmill::cuda
