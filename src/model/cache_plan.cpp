#include "model/cache_plan.h"

#include <algorithm>
#include <map>

#include "model/network.h"

namespace tokenmill {
namespace {

void deal_into_groups(const std::map<int, std::vector<int>>& layers_by_window, CachePlan& plan) {
  size_t group_size = plan.places.size();
  for (const auto& [window, layers] : layers_by_window) {
    group_size = std::min(group_size, layers.size());
  }
  for (const auto& [window, layers] : layers_by_window) {
    const size_t groups = (layers.size() + group_size - 1) / group_size;
    for (size_t i = 0; i < layers.size(); ++i) {
      plan.places[layers[i]].group = static_cast<int>(plan.windows.size() + i % groups);
    }
    plan.windows.insert(plan.windows.end(), groups, window);
  }
  plan.shape.groups = static_cast<int>(plan.windows.size());
}

}  // namespace

CachePlan plan_cache(const ModelConfig& config, const Shard& shard) {
  // The groups come from every stage's layers, so that all ranks read the same block tables.
  Shard all_stages = with_one_expert(shard);
  all_stages.layers = {0, config.layers};
  const Network network(config, all_stages);
  CachePlan plan{.shape = {.layers = 1}, .places = std::vector<CachePlace>(config.layers)};
  AttentionShape& shape = plan.shape;
  std::map<int, std::vector<int>> layers_by_window;
  for (int layer = 0; layer < config.layers; ++layer) {
    const CacheSpec cache = network.blocks[layer].mixer.layer->cache();
    if (cache.kind == CacheSpec::Kind::recurrent) {
      shape.delta = cache.state;
      if (shard.layers.contains(layer)) plan.places[layer].index = shape.delta_layers++;
    } else if (cache.kind == CacheSpec::Kind::paged) {
      layers_by_window[cache.window].push_back(layer);
      shape.heads = cache.heads;
      shape.kv_heads = cache.kv_heads;
      shape.head_dim = cache.head_dim;
    }
  }
  deal_into_groups(layers_by_window, plan);
  std::vector<int> filled(plan.windows.size());
  for (const auto& [window, layers] : layers_by_window) {
    for (const int layer : layers) {
      if (!shard.layers.contains(layer)) continue;
      CachePlace& place = plan.places[layer];
      place.index = filled[place.group]++;
      shape.layers = std::max(shape.layers, place.index + 1);
    }
  }
  return plan;
}

}  // namespace tokenmill
