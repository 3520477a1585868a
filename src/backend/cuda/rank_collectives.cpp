#include "backend/cuda/rank_collectives.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/kernels/ranks.h"
#include "base/arithmetic.h"

namespace tokenmill::cuda {
namespace {

void queue_sum_of_parts(CommandQueue& queue, int rows, SumPartsArgs args) {
  args.rows = queue.count(rows);
  queue.launch(sum_parts_kernel(),
               {padded_rows(rows), ceil_div(args.width, kRankThreads), 1, kRankThreads}, args);
}

}  // namespace

void RankCollectives::join(const Group& group) {
  group_ = group;
  queue_.set_link(group.link);
}

void RankCollectives::make_room(size_t most_values) {
  if (most_values <= most_values_) return;
  gathered_.reset();
  gathered_ = gpu_.allocate<float>(group_.ranks * most_values);
  most_values_ = most_values;
}

void RankCollectives::sum(float* part, int rows, int width) {
  queue_.begin_op("sum over ranks");
  // Padded, so that the graph serves other numbers of rows too.
  const int64_t count = int64_t{std::min(padded_rows(rows), group_.rows)} * width;
  queue_.gather(part, count, gathered_.get());
  queue_sum_of_parts(queue_, rows,
                     {gathered_.get(), part, nullptr, count, group_.ranks, width, width, width});
}

void RankCollectives::concatenate(const float* part, int rows, std::span<const int> widths,
                                  float* whole) {
  queue_.begin_op("gather logits");
  const auto copy = [&](const float* from, int from_stride, float* to, int to_stride, int width) {
    queue_sum_of_parts(queue_, rows, {from, to, nullptr, 0, 1, width, from_stride, to_stride});
  };
  // Every rank must give as many values.
  const int widest = std::ranges::max(widths);
  const size_t count = static_cast<size_t>(rows) * widest;
  float* own = gathered_.get() + group_.rank * count;
  copy(part, widths[group_.rank], own, widest, widths[group_.rank]);
  queue_.gather(own, count, gathered_.get());
  if (whole == nullptr) return;
  const int total = std::accumulate(widths.begin(), widths.end(), 0);
  for (int rank = 0; rank < group_.ranks; whole += widths[rank++]) {
    copy(gathered_.get() + rank * count, widest, whole, total, widths[rank]);
  }
}

}  // namespace tokenmill::cuda
