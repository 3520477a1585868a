#include "model/cache_plan.h"

#include <algorithm>
#include <map>

namespace tokenmill {

CachePlan plan_cache(const ModelConfig& config) {
  CachePlan plan{.shape = {config.layers, config.heads, config.kv_heads, config.head_dim}};
  plan.shape.delta = config.delta;
  plan.places.resize(config.layers);
  std::map<int, std::vector<int>> layers_by_window;
  for (int layer = 0; layer < config.layers; ++layer) {
    const LayerSpec spec = config.layer(layer);
    if (spec.mixer == LayerSpec::Mixer::attention) {
      layers_by_window[spec.window].push_back(layer);
    } else {
      plan.places[layer].index = plan.shape.delta_layers++;
    }
  }
  int& group_size = plan.shape.layers;
  for (const auto& [window, layers] : layers_by_window) {
    group_size = std::min(group_size, static_cast<int>(layers.size()));
  }
  for (const auto& [window, layers] : layers_by_window) {
    const int count = static_cast<int>(layers.size());
    const int first_group = static_cast<int>(plan.windows.size());
    const int groups = (count + group_size - 1) / group_size;
    plan.windows.insert(plan.windows.end(), groups, window);
    for (int i = 0; i < count; ++i) plan.places[layers[i]] = {first_group + i % groups, i / groups};
  }
  plan.shape.groups = static_cast<int>(plan.windows.size());
  return plan;
}

}  // namespace tokenmill
