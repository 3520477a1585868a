#include "model/cache_plan.h"

#include <algorithm>
#include <map>

namespace tokenmill {
namespace {

/// The groups come from the whole model, so that every rank reads the same block tables.
void deal_into_groups(const ModelConfig& config, CachePlan& plan) {
  std::map<int, std::vector<int>> layers_by_window;
  for (int layer = 0; layer < config.layers; ++layer) {
    const LayerSpec spec = config.layer(layer);
    if (spec.mixer == LayerSpec::Mixer::attention) layers_by_window[spec.window].push_back(layer);
  }
  int group_size = config.layers;
  for (const auto& [window, layers] : layers_by_window) {
    group_size = std::min(group_size, static_cast<int>(layers.size()));
  }
  for (const auto& [window, layers] : layers_by_window) {
    const int count = static_cast<int>(layers.size());
    const int first_group = static_cast<int>(plan.windows.size());
    const int groups = (count + group_size - 1) / group_size;
    plan.windows.insert(plan.windows.end(), groups, window);
    for (int i = 0; i < count; ++i) plan.places[layers[i]].group = first_group + i % groups;
  }
}

}  // namespace

CachePlan plan_cache(const ModelConfig& config, const Shard& shard) {
  CachePlan plan{.shape = {1, shard.heads.count, shard.kv_heads.count, config.head_dim}};
  plan.shape.delta = shard.delta(config);
  plan.places.resize(config.layers);
  deal_into_groups(config, plan);
  plan.shape.groups = static_cast<int>(plan.windows.size());
  std::vector<int> filled(plan.windows.size());
  for (int layer = shard.layers.first; layer < shard.layers.end(); ++layer) {
    CachePlan::Place& place = plan.places[layer];
    if (config.layer(layer).mixer == LayerSpec::Mixer::attention) {
      place.index = filled[place.group]++;
      plan.shape.layers = std::max(plan.shape.layers, place.index + 1);
    } else {
      place.index = plan.shape.delta_layers++;
    }
  }
  return plan;
}

}  // namespace tokenmill
