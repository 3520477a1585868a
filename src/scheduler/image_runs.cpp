#include "scheduler/image_runs.h"

#include <algorithm>
#include <iterator>
#include <limits>

namespace tokenmill {
namespace {

/// Null if none starts before `end`.
const ImageRun* last_run_before(const ImageRuns& runs, int end) {
  const auto after = std::ranges::lower_bound(runs, end, {}, &ImageRun::first);
  return after == runs.begin() ? nullptr : &*std::prev(after);
}

std::array<int32_t, 3> rotary_axes(const ImageRun& run, int position) {
  if (position >= run.end()) {
    const int shifted = run.rotary_end + position - run.end();
    return {shifted, shifted, shifted};
  }
  const int index = position - run.first;
  return {run.rotary_first, run.rotary_first + index / run.columns,
          run.rotary_first + index % run.columns};
}

/// The rows that have no horizon yet are causal.
void fill_horizons(Batch& batch) {
  batch.horizons.insert(batch.horizons.end(), batch.positions.begin() + std::ssize(batch.horizons),
                        batch.positions.end());
}

}  // namespace

Digest images_before(const ImageRuns& runs, int end) {
  const ImageRun* run = last_run_before(runs, end);
  return run != nullptr ? run->key : Digest{};
}

int first_difference(const ImageRuns& a, const ImageRuns& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b, {}, &ImageRun::key, &ImageRun::key);
  constexpr int kNowhere = std::numeric_limits<int>::max();
  return std::min(in_a != a.end() ? in_a->first : kNowhere,
                  in_b != b.end() ? in_b->first : kNowhere);
}

int uncut_end(const ImageRuns& runs, int first, int end) {
  const ImageRun* run = last_run_before(runs, end);
  if (run == nullptr || !run->is_bidirectional || run->end() <= end) return end;
  return run->first > first ? run->first : run->end();
}

void describe_images(const ImageRuns& runs, Batch& batch) {
  if (!batch.horizons.empty()) fill_horizons(batch);
  if (runs.empty()) return;
  const int first_row = batch.sequences.back().first_row;
  for (int row = first_row; row < batch.rows(); ++row) {
    const int position = batch.positions[row];
    const ImageRun* run = last_run_before(runs, position + 1);
    if (run == nullptr) continue;
    if (run->columns > 0) batch.rotary_positions.push_back({row, rotary_axes(*run, position)});
    if (position >= run->end()) continue;

    batch.tokens[row] = run->token;
    if (row == first_row || position == run->first) {
      const size_t width = run->rows.size() / run->count;
      batch.given_rows.push_back({row, 0, &run->rows[(position - run->first) * width]});
    }
    ++batch.given_rows.back().row_count;
    if (!run->is_bidirectional) continue;
    fill_horizons(batch);
    batch.horizons[row] = run->end() - 1;
  }
}

}  // namespace tokenmill
