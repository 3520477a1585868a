#pragma once

#include "model/config.h"
#include "model/shard.h"

namespace tokenmill {

/// What cutting a model over ranks does to each rank's load, and what crosses the links.
struct Split {
  ParallelSizes sizes;
  // Of the whole model's, on the rank with the most.
  double weight_memory_share = 1;
  double cache_memory_share = 1;
  // Of a stage's, on its slowest rank.
  double weight_work_share = 1;
  double cache_work_share = 1;

  int sums = 0;  ///< Over a stage's ranks, in one pass through the model.
  double row_bytes = 0;
  double logit_bytes = 0;  ///< Of one row.
};

Split split_of(const ModelConfig& config, const ShardPlan& plan, ParallelSizes sizes);

}  // namespace tokenmill
