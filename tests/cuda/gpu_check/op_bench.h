#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/cuda/self_check/probe.h"
#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/machine.h"
#include "cuda/gpu_check/task.h"

namespace tokenmill {

/// A back end on which ops are timed as a step runs them: many in a row, replayed as a graph.
class OpBench {
 public:
  explicit OpBench(const TimingSizes& sizes, KvType kv_type = KvType::f16)
      : ops(make_backend({Device::cuda, kv_type}, pool)), sizes_(sizes) {}

  /// Of something with so many bytes, which do not fit the card's cache together.
  int copies(double bytes) const {
    return static_cast<int>(
        std::clamp<double>(std::ceil(sizes_.cold_bytes / bytes), 1, sizes_.repeats));
  }

  /// Also reserves for steps of any size that is timed.
  void load(std::span<const MatrixSource> matrices = {}) const {
    ops->load_matrices(matrices, std::nullopt);
    ops->reserve_scratch(most_rows());
  }

  /// Those of decode steps, and then of a prefill.
  std::vector<int> row_counts() const {
    std::vector<int> counts = sizes_.streams;
    counts.push_back(sizes_.prefill_rows);
    return counts;
  }

  int most_rows() const { return std::max(sizes_.prefill_rows, sizes_.streams.back()); }

  BufferId noise(int width, int rows = 0) const {
    rows = rows != 0 ? rows : most_rows();
    const BufferId id = ops->allocate_buffer(rows, width);
    cuda::write_rows(*ops, id, cuda::probe_noise(std::min(rows, 509) * size_t{1} * width, width),
                     width, {0, rows});
    return id;
  }

  /// The seconds of one call of `op`, which is given the call's number, in the best of three steps.
  double time(const Batch& batch, const std::function<void(int)>& op) const {
    const int repeats =
        batch.rows() > sizes_.streams.back() ? ceil_div(sizes_.repeats, 8) : sizes_.repeats;
    double best = std::numeric_limits<double>::infinity();
    // The first step is a plain one, and the second records the graph.
    for (int step = -2; step < 3; ++step) {
      ops->begin_step(batch);
      for (int i = 0; i < repeats; ++i) op(i);
      const Instant start = steady_now();
      ops->read(nothing_, 0);
      if (step >= 0) best = std::min(best, seconds_between(start, steady_now()));
    }
    return best / repeats;
  }

  Card card = read_card();
  ThreadPool pool{default_thread_count()};
  std::unique_ptr<Backend> ops;

 private:
  const TimingSizes& sizes_;
  BufferId nothing_ = ops->allocate_buffer(1, 1);
};

}  // namespace tokenmill
