#include "quantize/calibration/input_statistics.h"

#include <algorithm>
#include <cmath>

#include "quantize/rounding/grid.h"

namespace tokenmill::quantize {
namespace {

/// Later norms divide an error in the residual stream by the stream's size. Without this, the few
/// tokens with massive activations would be all that counts.
Matrix relative_to_stream(const Product& product) {
  Matrix inputs = product.input->value;
  std::vector<float> factors(inputs.rows());
  for (int i = 0; i < inputs.rows(); ++i) {
    const auto row = product.stream->value.view().row(product.rows.empty() ? i : product.rows[i]);
    factors[i] = static_cast<float>(1 / std::sqrt(squared_norm(row) + 1e-6));
  }
  scale_rows(inputs, factors);
  return inputs;
}

}  // namespace

void add_statistics(const Stage& stage, LayerStatistics& statistics, ThreadPool& pool) {
  for (const Product& product : stage.products()) {
    std::vector<TensorSpec> readers;
    readers.reserve(product.matrices.size());
    for (const MatrixId id : product.matrices) readers.push_back(stage.inventory()[id]);
    if (std::ranges::none_of(readers, &TensorSpec::is_quantizable)) continue;
    const Variable& input = *product.input;
    const MatrixId key = product.matrices[0];
    if (!statistics.contains(key)) {
      statistics.emplace(key,
                         InputStatistics{readers, input.producer, Hessian(input.value.columns())});
    }
    statistics.at(key).hessian.add(product.stream ? relative_to_stream(product) : input.value,
                                   pool);
  }
}

std::unique_ptr<ErrorMetric> take_metric(Hessian hessian, std::span<const DType> types,
                                         ThreadPool& pool) {
  int run = INT32_MAX;
  for (const DType type : types) {
    if (is_quantized(type)) run = std::min(run, Grid(type).run);
  }
  if (run == INT32_MAX) return nullptr;
  return std::make_unique<ErrorMetric>(std::move(hessian), run, pool);
}

}  // namespace tokenmill::quantize
