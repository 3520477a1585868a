#pragma once

#include <vector>

#include "model/layers/layer.h"

namespace tokenmill {

/// Where each layer's memory lies. Attention layers with the same window and heads are dealt into
/// groups of one size, so that any group can use any block of the pool.
struct CachePlan {
  AttentionShape shape;
  std::vector<int> windows;        ///< One for each group.
  std::vector<CachePlace> places;  ///< One for each layer of the model.
};

CachePlan plan_cache(const ModelConfig& config, const Shard& shard);

}  // namespace tokenmill
