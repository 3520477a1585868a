#include "model/cost.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/panel_layout.h"
#include "base/error.h"
#include "formats/gguf.h"
#include "formats/scaled_matrix.h"
#include "model/weights.h"

namespace tokenmill {
namespace {

struct StoredMatrix {
  DType type;
  int64_t group_inputs = 0;  ///< That share a separate scale; 0 for all.
};

/// What the checkpoint holds under that name, or without one, what the configuration implies.
StoredMatrix stored_matrix(const ModelConfig& config, const Checkpoint* checkpoint,
                           const TensorSpec& spec) {
  if (checkpoint != nullptr) {
    const Tensor tensor = checkpoint->tensor(spec.name, spec.rows.size, spec.columns.size);
    return {tensor.type, tensor.scaled ? tensor.scaled->group_inputs : 0};
  }
  if (!config.quantization || !config.quantization->covers(spec.name)) return {config.weight_type};
  const StoredQuantization::Scheme& scheme = config.quantization->schemes[0];
  return {scheme.type, scheme.group_inputs};
}

double loaded_bytes(const TensorSpec& spec, DType type, int64_t group_inputs) {
  const int64_t group_blocks =
      ceil_div(group_inputs != 0 ? group_inputs : spec.columns.size, cpu::kBlockInputs);
  const cpu::PackedMatrix packed{cpu::held_type(type), spec.rows.size, spec.columns.size,
                                 std::max(static_cast<int>(group_blocks), 1)};
  return static_cast<double>(packed.bytes());
}

void add_weights(const ModelConfig& config, const Inventory& inventory, Quantization rounding,
                 const Checkpoint* checkpoint, ModelCost& cost) {
  using Kind = TensorSpec::Kind;
  for (const TensorSpec& spec : inventory.tensors()) {
    const double held = spec.is_expert ? config.experts.count : 1;
    const double used = spec.is_expert ? config.experts.chosen : 1;
    const double values = 1.0 * spec.rows.size * spec.columns.size;
    cost.parameters += held * values;
    cost.active_parameters += used * values;
    if (spec.kind == Kind::vector) {
      cost.weight_bytes += held * sizeof(float) * values;
      continue;
    }
    const StoredMatrix stored = stored_matrix(config, checkpoint, spec);
    const DType type = loaded_type(spec, stored.type, rounding);
    const double bytes = loaded_bytes(spec, type, stored.group_inputs);
    cost.weight_bytes += held * bytes;
    if (spec.is_expert) cost.expert_bytes += held * bytes;
    const bool is_head =
        spec.kind == Kind::head || (spec.kind == Kind::embeddings && config.tied_embeddings);
    if (spec.is_table() && !is_head) continue;
    cost.step_bytes += used * bytes;
    Operations& work = is_head ? cost.head : cost.layers;
    (is_quantized(type) ? work.int8 : work.floating) += 2 * used * values;
  }
  if (config.experts.count > 0) {
    cost.chosen_share = 1.0 * config.experts.chosen / config.experts.count;
  }
}

void add_layers(const Network& network, KvType kv_type, ModelCost& cost) {
  const bool is_int8 = kv_type == KvType::int8;
  double sliding = 0;
  for (const Block& block : network.blocks) {
    for (const Sublayer& sublayer : block.sublayers) {
      const LayerCost own = sublayer.layer->cost();
      cost.layers.floating += own.token_operations;
      (is_int8 ? cost.attention.int8 : cost.attention.floating) += own.position_operations;
      cost.state_bytes += own.state_bytes;
      const CacheSpec cache = sublayer.layer->cache();
      if (cache.kind != CacheSpec::Kind::paged || cache.source >= 0) continue;
      const double vector_bytes = kv_vector_bytes(kv_type, cache.head_dim);
      const double bytes = (cache.is_latent ? 1 : 2) * vector_bytes * cache.kv_heads;
      cost.kv_bytes_per_token += bytes;
      cost.window = std::max<double>(cost.window, cache.window);
      sliding += cache.window > 0 ? bytes : 0;
    }
  }
  cost.sliding_share = sliding > 0 ? sliding / cost.kv_bytes_per_token : 0;
}

ModelCost cost_of(const ModelConfig& config, Quantization quantization, KvType kv_type,
                  const Checkpoint* checkpoint) {
  const Network network(config, with_one_expert(whole_shard(config)));
  ModelCost cost;
  add_weights(config, network.inventory, rounding_for(quantization, config), checkpoint, cost);
  add_layers(network, kv_type, cost);
  return cost;
}

/// Null unless the weights may have several types and are there, which a plan does not need.
std::unique_ptr<Checkpoint> mixed_weights(const std::filesystem::path& path,
                                          const ModelConfig& config) {
  if (is_gguf(path)) {
    return GgufFile(path, GgufFile::Parts::all).tensors().empty() ? nullptr : open_checkpoint(path);
  }
  try {
    return config.quantization ? open_checkpoint(path) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

double ModelCost::step_bytes_for(double rows) const {
  const double share_read = 1 - std::pow(1 - chosen_share, rows);
  return step_bytes + expert_bytes * (share_read - chosen_share);
}

double ModelCost::positions_seen(double tokens) const {
  return tokens - sliding_share * std::max(tokens - window, 0.0);
}

Operations ModelCost::prefill_attention(double tokens) const {
  const double unseen = std::max(tokens - window, 0.0);
  return attention * ((tokens * (tokens + 1) - sliding_share * unseen * (unseen + 1)) / 2);
}

ModelCost model_cost(const ModelConfig& config, Quantization quantization, KvType kv_type) {
  return cost_of(config, quantization, kv_type, nullptr);
}

ModelCost model_cost(const std::filesystem::path& path, const ModelConfig& config,
                     Quantization quantization, KvType kv_type) {
  return cost_of(config, quantization, kv_type, mixed_weights(path, config).get());
}

}  // namespace tokenmill
