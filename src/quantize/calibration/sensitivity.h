#pragma once

#include "base/thread_pool.h"
#include "model/checkpoint/checkpoint.h"
#include "quantize/calibration/text.h"
#include "quantize/type_plan.h"

namespace tokenmill::quantize {

struct Sensitivity {
  TypeCosts costs;
  /// What an error in each column of the embeddings costs on the way in, in the units of one
  /// token's share of the head's Hessian.
  std::vector<float> embedding_weights;
};

/// An error that shifts a matrix's output by d costs (g · d)² / 2 of KL divergence, where g is the
/// gradient there of the log-probability of a token drawn from the model. So one pass forward and
/// one back price every matrix, from trial roundings of a sample of its rows.
Sensitivity measure_sensitivity(const Checkpoint& checkpoint, const Windows& windows,
                                ThreadPool& pool);

}  // namespace tokenmill::quantize
