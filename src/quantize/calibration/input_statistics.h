#pragma once

#include "quantize/calibration/stage.h"
#include "quantize/rounding/error_metric.h"

namespace tokenmill::quantize {

/// What the matrices that share an input have read.
struct InputStatistics {
  std::vector<TensorSpec> readers;
  Producer producer;
  Hessian hessian;
};

/// By the first reader. A matrix comes before any that its outputs feed.
using LayerStatistics = std::map<MatrixId, InputStatistics>;

/// Adds the stage's last window, for the inputs that a quantizable matrix reads.
void add_statistics(const Stage& stage, LayerStatistics& statistics, ThreadPool& pool);

/// A metric that serves all of `types`; null if none of them is quantized.
std::unique_ptr<ErrorMetric> take_metric(Hessian hessian, std::span<const DType> types,
                                         ThreadPool& pool);

}  // namespace tokenmill::quantize
