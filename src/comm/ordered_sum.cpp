#include "comm/ordered_sum.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tokenmill {
namespace {

/// Up to this length every rank sums everything, which takes one exchange. Past it each sums one
/// piece and hands that out, which takes two but moves fewer bytes.
constexpr size_t kMostUnsplitValues = 8192;

void add_values(const float* __restrict values, size_t count, float* __restrict sums) {
  constexpr size_t kRun = 16;  // A fixed length lets the compiler use vectors.
  size_t done = 0;
  for (; done + kRun <= count; done += kRun) {
    for (size_t i = 0; i < kRun; ++i) sums[done + i] += values[done + i];
  }
  for (; done < count; ++done) sums[done] += values[done];
}

}  // namespace

OrderedSum::OrderedSum(Communicator& channel, int first_rank, int ranks, size_t most_values)
    : channel_(channel),
      first_rank_(first_rank),
      ranks_(ranks),
      received_(ranks * std::max(kMostUnsplitValues, ceil_div<size_t>(most_values, ranks))) {}

void OrderedSum::run(std::span<float> values) {
  const int self = channel_.placement().rank - first_rank_;
  const bool split = values.size() > kMostUnsplitValues;
  const auto piece = [&](int member) {
    if (!split) return values;
    const size_t first = values.size() * member / ranks_;
    return values.subspan(first, values.size() * (member + 1) / ranks_ - first);
  };
  const std::span<float> own = piece(self);
  const auto part = [&](int member) { return received_.data() + member * own.size(); };
  for (int member = 0; member < ranks_; ++member) {
    if (member == self) continue;
    channel_.receive(first_rank_ + member, as_writable_bytes(std::span(part(member), own.size())));
    channel_.send(first_rank_ + member, as_bytes(piece(member)));
  }
  channel_.wait();

  // The sum of the earlier ranks joins this rank's part, and then the later ones do.
  for (int member = 1; member < self; ++member) add_values(part(member), own.size(), part(0));
  if (self > 0) add_values(part(0), own.size(), own.data());
  for (int member = self + 1; member < ranks_; ++member) {
    add_values(part(member), own.size(), own.data());
  }
  if (!split) return;

  for (int member = 0; member < ranks_; ++member) {
    if (member == self) continue;
    channel_.receive(first_rank_ + member, as_writable_bytes(piece(member)));
    channel_.send(first_rank_ + member, as_bytes(own));
  }
  channel_.wait();
}

}  // namespace tokenmill
