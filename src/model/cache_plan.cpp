#include "model/cache_plan.h"

#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "model/network.h"

namespace tokenmill {
namespace {

/// Attention layers that can lie in one group.
struct PagedKind {
  int window;
  int kv_heads;  ///< Of the whole model, so that all ranks make the same groups.
  int head_dim;

  size_t layer_size() const { return size_t{1} * kv_heads * head_dim; }
  auto operator<=>(const PagedKind&) const = default;
};

using LayersByKind = std::map<PagedKind, std::vector<int>>;

/// A block is as large as the kind that needs least takes for all of its layers.
void deal_into_groups(const LayersByKind& kinds, CachePlan& plan) {
  size_t block_size = SIZE_MAX;
  for (const auto& [kind, layers] : kinds) {
    block_size = std::min(block_size, layers.size() * kind.layer_size());
  }
  for (const auto& [kind, layers] : kinds) block_size = std::max(block_size, kind.layer_size());
  for (const auto& [kind, layers] : kinds) {
    const size_t groups = ceil_div(layers.size(), block_size / kind.layer_size());
    for (size_t i = 0; i < layers.size(); ++i) {
      plan.places[layers[i]].group = static_cast<int>(plan.windows.size() + i % groups);
    }
    plan.windows.insert(plan.windows.end(), groups, kind.window);
  }
  plan.shape.groups = static_cast<int>(plan.windows.size());
}

int layout_index(const CacheSpec& cache, std::vector<HeadLayout>& layouts) {
  const auto fits = [&](const HeadLayout& layout) {
    return layout.kv_heads == cache.kv_heads && layout.head_dim == cache.head_dim;
  };
  const auto index = std::ranges::find_if(layouts, fits) - layouts.begin();
  if (index == std::ssize(layouts))
    layouts.push_back({1, cache.heads, cache.kv_heads, cache.head_dim});
  return static_cast<int>(index);
}

}  // namespace

CachePlan plan_cache(const ModelConfig& config, const Shard& shard) {
  // The groups come from every stage's layers, so that all ranks read the same block tables.
  Shard all_stages = with_one_expert(shard);
  all_stages.layers = {0, config.layers};
  const Network network(config, all_stages);
  const auto cache_of = [&](int layer) {
    return network.blocks[layer].sublayers[0].layer->cache();
  };
  CachePlan plan{.shape = {.layers = 1}, .places = std::vector<CachePlace>(config.layers)};
  AttentionShape& shape = plan.shape;
  LayersByKind kinds;
  std::vector<HeadLayout> layouts;
  for (int layer = 0; layer < config.layers; ++layer) {
    const CacheSpec cache = cache_of(layer);
    if (cache.kind == CacheSpec::Kind::recurrent) {
      shape.recurrent = cache.state;
      if (shard.layers.contains(layer)) plan.places[layer].index = shape.recurrent_layers++;
    } else if (cache.kind == CacheSpec::Kind::paged && cache.source < 0) {
      kinds[{cache.window, config.kv_heads_of(layer), cache.head_dim}].push_back(layer);
      plan.places[layer].layout = layout_index(cache, layouts);
      shape.is_latent = cache.is_latent;
    }
  }
  deal_into_groups(kinds, plan);

  std::vector<int> filled(plan.windows.size());
  std::vector<bool> is_placed(config.layers);
  for (int layer = shard.layers.first; layer < shard.layers.end(); ++layer) {
    const CacheSpec cache = cache_of(layer);
    if (cache.kind != CacheSpec::Kind::paged) continue;
    const int owner = cache.source >= 0 ? cache.source : layer;
    CachePlace& place = plan.places[owner];
    if (!is_placed[owner]) place.index = filled[place.group]++;
    is_placed[owner] = true;
    plan.places[layer] = place;
    layouts[place.layout].layers = std::max(layouts[place.layout].layers, place.index + 1);
  }
  if (layouts.empty()) return plan;
  shape.layers = layouts[0].layers;
  shape.heads = layouts[0].heads;
  shape.kv_heads = layouts[0].kv_heads;
  shape.head_dim = layouts[0].head_dim;
  shape.other_layouts.assign(layouts.begin() + 1, layouts.end());
  return plan;
}

}  // namespace tokenmill
