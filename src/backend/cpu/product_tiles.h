#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "base/arena.h"
#include "base/thread_pool.h"

// The pieces that plain products and those of experts are both cut into.

namespace tokenmill::cpu {

class AdapterTerms;

/// The length of all but the last of the nearly equal chunks that `rows` rows make.
constexpr int chunk_rows_for(int rows, int most) {
  return round_up(ceil_div(rows, ceil_div(rows, most)), 8);
}

/// Roughly how many times longer a panel takes for this many rows than for one.
constexpr int panel_cost(int rows) {
  return ceil_div(rows, 4);
}

/// Calls `other(task, worker)` for `others` tasks, and in the same parallel region
/// `visit(row, worker)` for each row, a few rows to a task.
template <typename Other, typename Visit>
void for_each_row_beside(ThreadPool& pool, int others, const Other& other, int rows,
                         const Visit& visit) {
  constexpr int kTaskRows = 4;
  pool.run(others + ceil_div(rows, kTaskRows), [&](int task, int worker) {
    if (task < others) return other(task, worker);
    const int first = (task - others) * kTaskRows;
    for (int row = first; row < std::min(rows, first + kTaskRows); ++row) visit(row, worker);
  });
}

template <typename Visit>
void for_each_row(ThreadPool& pool, int rows, const Visit& visit) {
  for_each_row_beside(pool, 0, [](int /*task*/, int /*worker*/) {}, rows, visit);
}

int widest_input(std::span<const PackedMatrix> matrices);

struct ProductInput {
  const float* values;
  int rows;
  NormWeights norm;
};

/// A matrix, with what an inner loop would otherwise look up for every panel.
struct ReadyMatrix {
  ReadyMatrix() = default;
  ReadyMatrix(const PackedMatrix& packed, const Kernels& all_kernels)
      : matrix(&packed),
        kernels(all_kernels.product(packed.type)),
        panel_bytes(packed.panel_bytes()) {}

  int prepared_blocks() const {
    return ceil_div(matrix->inputs, is_rotated(matrix->type) ? kRotatedGroup : kBlockInputs);
  }

  size_t prepared_row_bytes() const {
    return static_cast<size_t>(prepared_blocks()) * kernels.input_bytes;
  }

  bool prepares_like(const ReadyMatrix& other) const {
    return kernels.prepare == other.kernels.prepare &&
           matrix->input_order == other.matrix->input_order &&
           matrix->input_factors == other.matrix->input_factors;
  }

  const PackedMatrix* matrix = nullptr;
  ProductKernels kernels{};
  size_t panel_bytes = 0;
};

/// Brings rows into the form that a product reads, in rows of scratch for each worker.
class RowPreparer {
 public:
  explicit RowPreparer(const Kernels& kernels) : kernels_(kernels) {}

  static size_t scratch_bytes(std::span<const PackedMatrix> matrices, int workers);
  void reserve(std::span<const PackedMatrix> matrices, int workers, Arena& arena);

  /// Valid until the worker's next call.
  const float* normalised(const ProductInput& input, int row, int width, int worker) const;

  /// Writes row `row` of a chunk of `rows` rows.
  void prepare(const ReadyMatrix& weights, const float* values, std::byte* chunk, int row, int rows,
               int worker) const;

  /// As wide as any matrix's input. It shares its memory with normalised().
  float* spare_row(int worker) const { return normalised_[worker]; }

 private:
  const Kernels& kernels_;
  std::vector<float*> normalised_;
  std::vector<float*> reordered_;
};

/// Panels `first`, `first + step` and so on.
struct PanelTile {
  int first;
  int step;
  int count;

  int panel(int index) const { return first + index * step; }
};

/// Neighbouring panels. Each stream of its tiles takes an unbroken part.
struct PanelRun {
  int first;
  int panels;

  int tiles() const { return ceil_div(panels, kPanelStreams); }
  PanelTile tile(int i) const { return {first + i, tiles(), ceil_div(panels - i, tiles())}; }
};

using TileSums = std::array<float, kPanelStreams * kMaxChunkRows * kPanelOutputs>;

/// One matrix against one chunk of prepared rows.
struct ChunkProduct {
  const ReadyMatrix& weights;
  const float* bias;
  const std::byte* prepared;
  int rows;
  float* output;  ///< The chunk's first row.
  // If the rows have adapters: their terms, and which matrix and rows of that call these are.
  const AdapterTerms* terms = nullptr;
  int operand = 0;
  int first_row = 0;

  PanelOutput output_of(int panel) const;

  /// Leaves the products, adapters' terms and biases in sums[panel][row][output].
  void multiply(const Kernels& kernels, const PanelTile& tile, float* sums) const;

  /// Calls `finish(a panel's sums, its output)` for each panel of the run.
  template <typename Finish>
  void for_each_panel(const Kernels& kernels, const PanelRun& run, const Finish& finish) const {
    alignas(64) TileSums sums;
    for (int t = 0; t < run.tiles(); ++t) {
      const PanelTile tile = run.tile(t);
      multiply(kernels, tile, sums.data());
      for (int i = 0; i < tile.count; ++i) {
        finish(&sums[i * rows * kPanelOutputs], output_of(tile.panel(i)));
      }
    }
  }
};

/// Writes activation(gate) * up to the gate's output.
void multiply_gated(const Kernels& kernels, const ChunkProduct& gate, const ChunkProduct& up,
                    Activation activation, const PanelRun& run);

/// Cuts units of work into tasks that shrink as the work runs out: the first are long unbroken
/// streams from memory, and the last let the threads finish together.
class TaskPlan {
 public:
  explicit TaskPlan(int threads);

  void cut(int units, size_t unit_bytes);

  int tasks() const { return static_cast<int>(starts_.size()) - 1; }
  int begin(int task) const { return starts_[task]; }
  int end(int task) const { return starts_[task + 1]; }

 private:
  int threads_;
  std::vector<int> starts_;
};

}  // namespace tokenmill::cpu
