#include "backend/cuda/row_ops.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tokenmill::cuda {

void queue_scale(Context& context, BufferId id, int rows, float factor, float softcap) {
  if (rows == 0) return;
  CommandQueue& queue = context.queue;
  const int width = context.buffers.width(id);
  const int threads = std::min(256, round_up(width, kWarp));
  queue.begin_op("scale");
  queue.launch(scale_kernel(), {padded_rows(rows), ceil_div(width, threads), 1, threads},
               {context.buffers.address(id), queue.count(rows), width, factor, softcap});
}

void queue_add(Context& context, const LinearInput& input, float factor, BufferId output) {
  if (input.rows == 0) return;
  CommandQueue& queue = context.queue;
  const Buffers& buffers = context.buffers;
  queue.begin_op(input.label);
  queue.launch(add_kernel(),
               {padded_rows(input.rows), 1, 1, row_threads(buffers.width(output)), kReductionBytes},
               {buffers.normed(input), buffers.address(output), queue.count(input.rows), factor});
}

void queue_rotations(Context& context, VectorId frequencies, float magnitude, BufferId output) {
  CommandQueue& queue = context.queue;
  const Buffers& buffers = context.buffers;
  queue.begin_op("rotate and store");
  queue.launch(rotations_kernel(), {padded_rows(context.rows()), 1, 1, kWarp},
               {buffers.values(frequencies), context.batch.rows, buffers.address(output),
                queue.count(context.rows()), buffers.width(frequencies), magnitude});
}

void queue_keep_logit_rows(Context& context, BufferId id) {
  const std::vector<int32_t>& kept = context.batch.host->logit_rows;
  const auto count = static_cast<int32_t>(kept.size());
  int32_t first = 0;
  while (first < count && kept[first] == first) ++first;
  if (first == count) return;
  const int width = context.buffers.width(id);
  context.queue.launch(
      keep_rows_kernel(), {ceil_div(width, kWarp), 1, 1, kWarp},
      {context.buffers.address(id), context.batch.logit_rows, width, first, count});
}

}  // namespace tokenmill::cuda
