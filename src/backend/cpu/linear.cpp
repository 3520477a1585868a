#include "backend/cpu/linear.h"

#include <algorithm>
#include <functional>

namespace tokenmill::cpu {

size_t LinearRunner::prepared_bytes(std::span<const PackedMatrix> matrices, int rows) const {
  size_t row_bytes = 0;
  for (const PackedMatrix& matrix : matrices) {
    row_bytes = std::max(row_bytes, ReadyMatrix(matrix, kernels_).prepared_row_bytes());
  }
  return row_bytes * rows;
}

size_t LinearRunner::scratch_bytes(std::span<const PackedMatrix> matrices, int rows) const {
  return prepared_.size() * prepared_bytes(matrices, rows);
}

void LinearRunner::reserve(std::span<const PackedMatrix> matrices, int rows, Arena& arena) {
  for (std::byte*& prepared : prepared_) prepared = arena.allocate(prepared_bytes(matrices, rows));
}

int LinearRunner::rows_in(int chunk) const {
  return std::min(chunk_rows_, rows_ - chunk * chunk_rows_);
}

std::byte* LinearRunner::prepared_chunk(const Operand& operand, int chunk) const {
  return operand.prepared + operand.weights.prepared_row_bytes() * chunk * chunk_rows_;
}

ChunkProduct LinearRunner::chunk_product(const Operand& operand, int chunk) const {
  const Product& product = operand.product;
  return {operand.weights,
          product.bias,
          prepared_chunk(operand, chunk),
          rows_in(chunk),
          product.output + static_cast<size_t>(product.matrix->outputs) * chunk * chunk_rows_,
          is_adapted_ ? &terms_ : nullptr,
          static_cast<int>(&operand - operands_.data()),
          chunk * chunk_rows_};
}

void LinearRunner::prepare(const ProductInput& input, std::span<const Product> products) {
  const int width = products[0].matrix->inputs;
  rows_ = input.rows;
  chunk_rows_ = chunk_rows_for(rows_, kernels_.product(products[0].matrix->type).chunk_rows);
  const std::span operands = std::span(operands_).first(products.size());
  std::array<MatrixId, kMaxLinearOutputs> ids{};
  for (size_t i = 0; i < operands.size(); ++i) {
    const ReadyMatrix weights(*products[i].matrix, kernels_);
    size_t owner = 0;
    while (owner < i && !weights.prepares_like(operands[owner].weights)) ++owner;
    operands[i] = {products[i], weights, prepared_[owner], owner != i};
    ids[i] = products[i].id.value_or(MatrixId{});
  }
  const int shrinking =
      products[0].id ? terms_.begin(input, width, std::span(ids).first(products.size())) : 0;
  is_adapted_ = shrinking > 0;
  const auto shrink = [this](int task, int worker) { terms_.shrink(task, worker); };
  for_each_row_beside(pool_, shrinking, shrink, rows_, [&](int row, int worker) {
    const float* values = preparer_.normalised(input, row, width, worker);
    const int chunk = row / chunk_rows_;
    for (const Operand& operand : operands) {
      if (operand.shares_prepared) continue;
      preparer_.prepare(operand.weights, values, prepared_chunk(operand, chunk), row % chunk_rows_,
                        rows_in(chunk), worker);
    }
  });
}

template <typename Visit>
void LinearRunner::for_each_run(std::span<const Operand> operands, const Visit& visit) {
  int panels = 0;
  for (const Operand& operand : operands) panels += operand.product.matrix->panels();
  plan_.cut(ceil_div(rows_, chunk_rows_) * panels,
            operands[0].weights.panel_bytes * panel_cost(rows_));
  pool_.run(plan_.tasks(), [&](int task, int /*worker*/) {
    const int end = plan_.end(task);
    for (int unit = plan_.begin(task); unit < end;) {
      int first = unit % panels;
      const Operand* operand = operands.data();
      for (; first >= operand->product.matrix->panels(); ++operand)
        first -= operand->product.matrix->panels();
      const int run = std::min(end - unit, operand->product.matrix->panels() - first);
      visit(*operand, unit / panels, PanelRun{first, run});
      unit += run;
    }
  });
}

void LinearRunner::multiply(const Operand& operand, int chunk, const PanelRun& run) const {
  const Product& product = operand.product;
  const auto finish = [&](float* sums, const PanelOutput& output) {
    if (product.activation != Activation::none) {
      kernels_.activate(product.activation, output.rows, sums);
    }
    kernels_.store(sums, product.accumulate, output);
  };
  chunk_product(operand, chunk).for_each_panel(kernels_, run, finish);
}

void LinearRunner::run(const ProductInput& input, std::span<const Product> products) {
  if (input.rows == 0) return;
  prepare(input, products);
  for_each_run(std::span(operands_).first(products.size()),
               std::bind_front(&LinearRunner::multiply, this));
}

void LinearRunner::run_panels(const ProductInput& input, const Product& product,
                              std::span<const int32_t> panels) {
  static_assert(kOutputRun == kPanelOutputs);
  if (input.rows == 0) return;
  prepare(input, std::span(&product, 1));
  plan_.cut(static_cast<int>(panels.size()), operands_[0].weights.panel_bytes * panel_cost(rows_));
  pool_.run(plan_.tasks(), [&](int task, int /*worker*/) {
    for (int next = plan_.begin(task); next < plan_.end(task);) {
      PanelRun run = {panels[next], 0};
      for (; next < plan_.end(task) && panels[next] == run.first + run.panels; ++next) ++run.panels;
      for (int chunk = 0; chunk * chunk_rows_ < rows_; ++chunk) multiply(operands_[0], chunk, run);
    }
  });
}

void LinearRunner::run_gated(const ProductInput& input, const Product& gate, const Product& up) {
  if (input.rows == 0) return;
  prepare(input, std::array{gate, up});
  const std::span gates = std::span(operands_).first(1);
  for_each_run(gates, [this](const Operand& gating, int chunk, const PanelRun& run) {
    multiply_gated(kernels_, chunk_product(gating, chunk), chunk_product(operands_[1], chunk),
                   gating.product.activation, run);
  });
}

}  // namespace tokenmill::cpu
