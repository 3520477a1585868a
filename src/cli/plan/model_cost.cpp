#include "cli/plan/model_cost.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/panel_layout.h"
#include "backend/delta_ring.h"
#include "base/batch.h"
#include "base/error.h"
#include "formats/checkpoint.h"
#include "formats/gguf.h"
#include "formats/model_tensors.h"
#include "formats/quantize.h"
#include "formats/scaled_matrix.h"

namespace tokenmill {
namespace {

struct StoredMatrix {
  DType type;
  int64_t group_inputs = 0;  ///< That share a separate scale; 0 for all.
};

/// What the checkpoint holds under that name, or without one, what the configuration implies.
StoredMatrix stored_matrix(const ModelConfig& config, const Checkpoint* checkpoint,
                           const TensorSpec& spec) {
  const std::string name = with_expert_number(spec.name, 0);
  if (checkpoint != nullptr) {
    const Tensor tensor = checkpoint->tensor(name, spec.rows, spec.columns);
    return {tensor.type, tensor.scaled ? tensor.scaled->group_inputs : 0};
  }
  if (!config.quantization || !config.quantization->covers(name)) return {config.weight_type};
  const StoredQuantization::Scheme& scheme = config.quantization->schemes[0];
  return {scheme.type, scheme.group_inputs};
}

/// As loading chooses it.
DType loaded_type(const ModelConfig& config, const TensorSpec& spec, DType stored,
                  Quantization rounding) {
  using Kind = TensorSpec::Kind;
  if (rounding == Quantization::none || is_quantized(stored) || spec.columns % 32 != 0 ||
      spec.kind == Kind::unrounded || spec.kind == Kind::positions) {
    return stored;
  }
  const bool wide = rounding == Quantization::int8 || spec.kind == Kind::embeddings ||
                    spec.kind == Kind::head || is_sensitive_matrix(config, spec.name);
  return wide ? DType::q8_0 : DType::q4_0;
}

double loaded_bytes(const TensorSpec& spec, DType type, int64_t group_inputs) {
  const int64_t group_blocks =
      ceil_div(group_inputs != 0 ? group_inputs : spec.columns, cpu::kBlockInputs);
  const cpu::PackedMatrix packed{cpu::held_type(type), static_cast<int>(spec.rows),
                                 static_cast<int>(spec.columns), static_cast<int>(group_blocks)};
  return static_cast<double>(packed.bytes());
}

void add_weights(const ModelConfig& config, Quantization rounding, const Checkpoint* checkpoint,
                 ModelCost& cost) {
  using Kind = TensorSpec::Kind;
  for (const TensorSpec& spec : model_tensors(config)) {
    const bool is_expert = spec.kind == Kind::expert;
    const double held = is_expert ? config.experts.count : 1;
    const double used = is_expert ? config.experts.chosen : 1;
    const auto values = static_cast<double>(spec.rows * spec.columns);
    cost.parameters += held * values;
    cost.active_parameters += used * values;
    if (spec.kind == Kind::vector) {
      cost.weight_bytes += sizeof(float) * values;
      continue;
    }
    const StoredMatrix stored = stored_matrix(config, checkpoint, spec);
    const DType type = loaded_type(config, spec, stored.type, rounding);
    const double bytes = loaded_bytes(spec, type, stored.group_inputs);
    cost.weight_bytes += held * bytes;
    if (is_expert) cost.expert_bytes += held * bytes;
    const bool is_table = spec.kind == Kind::embeddings || spec.kind == Kind::positions;
    const bool is_head =
        spec.kind == Kind::head || (spec.kind == Kind::embeddings && config.tied_embeddings);
    if (is_table && !is_head) continue;
    cost.step_bytes += used * bytes;
    Operations& work = is_head ? cost.head : cost.layers;
    (is_quantized(type) ? work.int8 : work.floating) += 2 * used * values;
  }
  if (config.experts.count > 0) {
    cost.chosen_share = 1.0 * config.experts.chosen / config.experts.count;
  }
}

void add_caches(const ModelConfig& config, KvType kv_type, ModelCost& cost) {
  double attending = 0;
  double sliding = 0;
  for (int layer = 0; layer < config.layers; ++layer) {
    const LayerSpec spec = config.layer(layer);
    attending += spec.mixer == LayerSpec::Mixer::attention ? 1 : 0;
    sliding += spec.window > 0 ? 1 : 0;
    cost.window = std::max<double>(cost.window, spec.window);
  }
  cost.sliding_share = sliding > 0 ? sliding / attending : 0;
  // An 8-bit cache keeps one fp32 scale for each head's vector.
  const double vector_bytes =
      kv_type == KvType::int8 ? config.head_dim + 4.0 : config.head_dim * 2.0;
  cost.kv_bytes_per_token = 2 * vector_bytes * config.kv_heads * attending;
  (kv_type == KvType::int8 ? cost.attention.int8 : cost.attention.floating) =
      4.0 * config.heads * config.head_dim * attending;

  const DeltaShape& delta = config.delta;
  const double recurrent = config.layers - attending;
  const double state = 1.0 * delta.value_heads * delta.key_dim * delta.value_dim;
  const double kept_inputs = 1.0 * ring_positions(delta) * delta.channels();
  cost.state_bytes = recurrent * sizeof(float) * (state + kept_inputs);
  // Each value of a state decays, is read twice and is added to.
  cost.layers.floating += recurrent * (7 * state + 2.0 * delta.conv_width * delta.channels());
}

ModelCost cost_of(const ModelConfig& config, Quantization quantization, KvType kv_type,
                  const Checkpoint* checkpoint) {
  ModelCost cost;
  add_weights(config, rounding_for(quantization, config), checkpoint, cost);
  add_caches(config, kv_type, cost);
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
