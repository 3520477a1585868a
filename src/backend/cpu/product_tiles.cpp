#include "backend/cpu/product_tiles.h"

#include <algorithm>

#include "backend/cpu/adapter_terms.h"

namespace tokenmill::cpu {
namespace {

/// A smaller task costs more to claim and to start streaming than it evens out.
constexpr size_t kLeastTaskBytes = 16 << 10;

const float* in_order_of(const PackedMatrix& matrix, const float* values, float* __restrict room) {
  if (matrix.input_order == nullptr) return values;
#pragma GCC unroll 4
  for (int i = 0; i < matrix.inputs; ++i) room[i] = values[matrix.input_order[i]];
  return room;
}

}  // namespace

int widest_input(std::span<const PackedMatrix> matrices) {
  int widest = 0;
  for (const PackedMatrix& matrix : matrices) widest = std::max(widest, matrix.inputs);
  return widest;
}

size_t RowPreparer::scratch_bytes(std::span<const PackedMatrix> matrices, int workers) {
  return 2 * sizeof(float) * workers * widest_input(matrices);
}

void RowPreparer::reserve(std::span<const PackedMatrix> matrices, int workers, Arena& arena) {
  const int width = widest_input(matrices);
  for (int worker = 0; worker < workers; ++worker) {
    normalised_.push_back(arena.allocate<float>(width));
    reordered_.push_back(arena.allocate<float>(width));
  }
}

const float* RowPreparer::normalised(const ProductInput& input, int row, int width,
                                     int worker) const {
  const float* values = input.values + static_cast<size_t>(row) * width;
  if (input.norm.weight == nullptr) return values;
  kernels_.normalise(values, width, input.norm, normalised_[worker]);
  return normalised_[worker];
}

void RowPreparer::prepare(const ReadyMatrix& weights, const float* values, std::byte* chunk,
                          int row, int rows, int worker) const {
  const PackedMatrix& matrix = *weights.matrix;
  float* room = reordered_[worker];
  if (is_rotated(matrix.type)) kernels_.rotate(values, matrix.input_factors, matrix.inputs, room);
  weights.kernels.prepare(is_rotated(matrix.type) ? room : in_order_of(matrix, values, room),
                          matrix.inputs, chunk + row * weights.kernels.input_bytes, rows);
}

PanelOutput ChunkProduct::output_of(int panel) const {
  const int first = panel * kPanelOutputs;
  const int outputs = weights.matrix->outputs;
  return {output + first, static_cast<size_t>(outputs), rows,
          std::min(kPanelOutputs, outputs - first)};
}

void ChunkProduct::multiply(const Kernels& kernels, const PanelTile& tile, float* sums) const {
  const PackedMatrix& matrix = *weights.matrix;
  const PanelSet panels = {matrix.data + tile.first * weights.panel_bytes,
                           tile.step * weights.panel_bytes, tile.count, matrix.blocks(),
                           matrix.scaled_blocks};
  weights.kernels.multiply(panels, prepared, rows, sums);
  if (const float factor = matrix.tensor_scale.times(1); factor != 1) {
    kernels.scale(sums, tile.count * rows * kPanelOutputs, factor, 0);
  }
  if (terms != nullptr) terms->expand(operand, first_row, rows, tile, sums);
  if (bias == nullptr) return;
  for (int i = 0; i < tile.count; ++i) {
    kernels.add_bias(bias + tile.panel(i) * kPanelOutputs, output_of(tile.panel(i)),
                     sums + i * rows * kPanelOutputs);
  }
}

void multiply_gated(const Kernels& kernels, const ChunkProduct& gate, const ChunkProduct& up,
                    Activation activation, const PanelRun& run) {
  alignas(64) TileSums gate_sums;
  alignas(64) TileSums up_sums;
  const int panel_sums = gate.rows * kPanelOutputs;
  const int tile_sums = kPanelStreams * panel_sums;
  // Going back and forth between the matrices breaks their streams, so do as many of the gate's
  // tiles as there is room for.
  const int room = static_cast<int>(gate_sums.size()) / tile_sums;
  for (int first = 0; first < run.tiles(); first += room) {
    const int count = std::min(room, run.tiles() - first);
    for (int t = 0; t < count; ++t) {
      gate.multiply(kernels, run.tile(first + t), &gate_sums[t * tile_sums]);
    }
    for (int t = 0; t < count; ++t) {
      const PanelTile tile = run.tile(first + t);
      up.multiply(kernels, tile, up_sums.data());
      for (int i = 0; i < tile.count; ++i) {
        kernels.store_gated(&gate_sums[t * tile_sums + i * panel_sums], &up_sums[i * panel_sums],
                            activation, gate.output_of(tile.panel(i)));
      }
    }
  }
}

TaskPlan::TaskPlan(int threads) : threads_(threads) {
  // Each round of tasks takes more than half of what is left.
  starts_.reserve(size_t{64} * threads);
}

void TaskPlan::cut(int units, size_t unit_bytes) {
  const auto least = static_cast<int>(ceil_div(kLeastTaskBytes, unit_bytes));
  starts_.clear();
  for (int start = 0; start < units;) {
    int size = std::max<int>(least, int64_t{units - start} * 3 / (4 * threads_));
    if (size > kPanelStreams) size = (size + kPanelStreams / 2) / kPanelStreams * kPanelStreams;
    size = std::min(size, ceil_div(units - start, threads_));
    for (int i = 0; i < threads_ && start < units; ++i, start += size) starts_.push_back(start);
  }
  starts_.push_back(units);
}

}  // namespace tokenmill::cpu
