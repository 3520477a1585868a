#include "quantize/algebra/product.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/instruction_sets.h"
#include "base/arithmetic.h"

namespace tokenmill::quantize {
namespace {

using cpu::kBlockInputs;
using cpu::kPanelOutputs;
using cpu::kPanelStreams;
static_assert(kPanelOutputs == 16);

// A tile's inputs stay in the second-level cache while the panels pass.
constexpr int kTileRows = 72;
constexpr int kTileDepth = 768;
constexpr int kTileOutputs = 768;

/// Spreads tiles over the threads. With `lower`, skips most of what lies above the diagonal.
void add_tiles(ConstView inputs, const Panels& panels, View sums, bool lower, ThreadPool& pool) {
  const int across = ceil_div(sums.columns, kTileOutputs);
  pool.run(ceil_div(sums.rows, kTileRows) * across, [&](int task, int /*worker*/) {
    const int top = task / across * kTileRows;
    const int rows = std::min(kTileRows, sums.rows - top);
    const int first = task % across * kTileOutputs;
    const int count = std::min(kTileOutputs, (lower ? top + rows : sums.columns) - first);
    if (count <= 0) return;
    panels.add_product(inputs.row_range(top, rows), first,
                       sums.row_range(top, rows).column_range(first, count));
  });
}

}  // namespace

Panels::Panels(int outputs, int inputs)
    : outputs_(outputs),
      depth_(round_up(inputs, kBlockInputs)),
      lines_(static_cast<size_t>(ceil_div(outputs, kPanelOutputs)) * depth_) {
  cpu::chosen_kernels();  // It may throw, which must not first happen in a task.
}

Panels Panels::of_rows(ConstView matrix) {
  Panels panels(matrix.rows, matrix.columns);
  for (int first = 0; first < matrix.rows; first += kPanelOutputs) {
    const int count = std::min(kPanelOutputs, matrix.rows - first);
    Line* lines = &panels.lines_[panels.index(first, 0)];
    for (int input = 0; input < matrix.columns; ++input) {
      for (int i = 0; i < count; ++i) lines[input].values[i] = matrix[first + i][input];
    }
  }
  return panels;
}

Panels Panels::of_columns(ConstView matrix) {
  Panels panels(matrix.columns, matrix.rows);
  for (int first = 0; first < matrix.columns; first += kPanelOutputs) {
    const int count = std::min(kPanelOutputs, matrix.columns - first);
    Line* lines = &panels.lines_[panels.index(first, 0)];
    for (int input = 0; input < matrix.rows; ++input) {
      std::copy_n(matrix[input] + first, count, lines[input].values);
    }
  }
  return panels;
}

void Panels::add_product(ConstView inputs, int first, View sums) const {
  static const cpu::Kernels& kernels = cpu::chosen_kernels();
  const cpu::ProductKernels kernel = kernels.product(DType::f32);
  thread_local std::vector<Line> scratch;
  scratch.resize(kTileRows * (kTileDepth / kBlockInputs) * kernel.input_bytes / sizeof(Line));
  auto* prepared = reinterpret_cast<std::byte*>(scratch.data());
  alignas(64) std::array<float, kPanelStreams * kTileRows * kPanelOutputs> tile;
  for (int top = 0; top < sums.rows; top += kTileRows) {
    const int rows = std::min(kTileRows, sums.rows - top);
    for (int start = 0; start < inputs.columns; start += kTileDepth) {
      const int depth = std::min(kTileDepth, inputs.columns - start);
      for (int row = 0; row < rows; ++row) {
        kernel.prepare(inputs[top + row] + start, depth, prepared + row * kernel.input_bytes, rows);
      }
      for (int left = 0; left < sums.columns; left += kPanelStreams * kPanelOutputs) {
        const int count = std::min(kPanelStreams, ceil_div(sums.columns - left, kPanelOutputs));
        kernel.multiply({reinterpret_cast<const std::byte*>(&lines_[index(first + left, start)]),
                         depth_ * sizeof(Line), count, ceil_div(depth, kBlockInputs)},
                        prepared, rows, tile.data());
        for (int i = 0; i < count; ++i) {
          const int column = left + i * kPanelOutputs;
          kernels.store(&tile[i * rows * kPanelOutputs], true,
                        {sums[top] + column, static_cast<size_t>(sums.stride), rows,
                         std::min(kPanelOutputs, sums.columns - column)});
        }
      }
    }
  }
}

void add_product(ConstView inputs, const Panels& panels, View sums, ThreadPool& pool) {
  add_tiles(inputs, panels, sums, false, pool);
}

Matrix product(ConstView inputs, const Panels& panels, ThreadPool& pool) {
  Matrix result(inputs.rows, panels.outputs());
  add_product(inputs, panels, result, pool);
  return result;
}

void add_gram(ConstView x, float factor, View sums, ThreadPool& pool) {
  Matrix left = transposed(x);
  for (float& value : left.values()) value *= factor;
  add_tiles(left, Panels::of_columns(x), sums, true, pool);
}

bool reverse_cholesky(View matrix, ThreadPool& pool) {
  constexpr int kStripRows = 96;
  for (int end = matrix.rows; end > 0; end -= kStripRows) {
    const int start = std::max(end - kStripRows, 0);
    for (int pivot = end - 1; pivot >= start; --pivot) {
      float* done = matrix[pivot];
      if (!(done[pivot] > 0)) return false;
      const float inverse = 1 / std::sqrt(done[pivot]);
      for (int i = 0; i <= pivot; ++i) done[i] *= inverse;
      for (int row = start; row < pivot; ++row) {
        float* pending = matrix[row];
        const float share = done[row];
        for (int i = 0; i <= row; ++i) pending[i] -= share * done[i];
      }
    }
    if (start == 0) break;
    add_gram(matrix.row_range(start, end - start).column_range(0, start), -1,
             matrix.row_range(0, start).column_range(0, start), pool);
  }
  return true;
}

}  // namespace tokenmill::quantize
