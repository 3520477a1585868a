#pragma once

#include <vector>

#include "backend/backend.h"
#include "model/shard.h"

namespace tokenmill {

/// Where each layer's memory lies. Attention layers with the same window are dealt into groups of
/// one size, so that any group can use any block of the pool.
struct CachePlan {
  struct Place {
    int group = 0;
    int index = 0;  ///< Within the group, or among the delta-rule layers.
  };

  AttentionShape shape;
  std::vector<int> windows;   ///< One for each group.
  std::vector<Place> places;  ///< One for each layer of the model.
};

CachePlan plan_cache(const ModelConfig& config, const Shard& shard);

inline CachePlan plan_cache(const ModelConfig& config) {
  return plan_cache(config, whole_shard(config));
}

}  // namespace tokenmill
