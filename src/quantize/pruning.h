#pragma once

#include <memory>
#include <vector>

#include "base/thread_pool.h"
#include "model/checkpoint/checkpoint.h"
#include "quantize/calibration/text.h"

namespace tokenmill::quantize {

/// Which layers went, and what that costs on the text before any rounding.
struct PruningReport {
  std::vector<int> dropped;
  double perplexity_before = 0;
  double perplexity_after = 0;
  double kl_divergence = 0;
  double top1_agreement = 0;
};

/// Replaces `checkpoint` with one that lacks the `count` layers that turn the residual stream
/// least.
PruningReport drop_layers(std::unique_ptr<Checkpoint>& checkpoint, int count,
                          const Windows& windows, ThreadPool& pool);

}  // namespace tokenmill::quantize
