#include "backend/cpu/head_products.h"

#include "backend/backend.h"
#include "formats/config_rules.h"

namespace tokenmill::cpu {

static_assert(kHeadOutputsUnit % kPanelOutputs == 0);

size_t HeadProducts::scratch_bytes(std::span<const PackedMatrix> matrices) const {
  size_t row_bytes = 0;
  for (const PackedMatrix& matrix : matrices) {
    if (matrix.inputs > kMaxHeadDim) continue;
    row_bytes = std::max(row_bytes, ReadyMatrix(matrix, kernels_).prepared_row_bytes());
  }
  return row_bytes * kMaxChunkRows * pool_.size();
}

void HeadProducts::reserve(std::span<const PackedMatrix> matrices, Arena& arena) {
  const size_t bytes = scratch_bytes(matrices) / pool_.size();
  for (int worker = 0; worker < pool_.size(); ++worker) prepared_.push_back(arena.allocate(bytes));
}

void HeadProducts::run(const Input& input, const PackedMatrix& matrix, float* output) const {
  if (input.rows == 0) return;
  const ReadyMatrix weights(matrix, kernels_);
  const int chunk_rows = chunk_rows_for(input.rows, weights.kernels.chunk_rows);
  const int panels = matrix.panels() / input.heads;
  pool_.run(ceil_div(input.rows, chunk_rows) * input.heads, [&](int task, int worker) {
    const int head = task % input.heads;
    const size_t first = task / input.heads * chunk_rows;
    const int rows = std::min(chunk_rows, input.rows - static_cast<int>(first));
    for (int row = 0; row < rows; ++row) {
      const float* values =
          input.first + (first + row) * input.row_stride + head * input.head_stride;
      preparer_.prepare(weights, values, prepared_[worker], row, rows, worker);
    }
    const ChunkProduct product{weights, nullptr, prepared_[worker], rows,
                               output + first * matrix.outputs};
    product.for_each_panel(
        kernels_, {head * panels, panels},
        [&](const float* sums, const PanelOutput& target) { kernels_.store(sums, false, target); });
  });
}

}  // namespace tokenmill::cpu
