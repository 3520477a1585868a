#include "base/arithmetic.h"
#include "model/layers/layer.h"

namespace tokenmill {
namespace {

int rotated_pairs(const ModelConfig& config, LayerSpec::Rope rope) {
  if (rope == LayerSpec::Rope::none) return 0;
  const bool is_local = rope == LayerSpec::Rope::local;
  return static_cast<int>(
      (is_local ? config.local_rope_frequencies : config.rope_frequencies).size());
}

/// The KV heads that the shard's query heads read in this layer.
Axis kv_heads_of(const Scope& scope, int layer) {
  const int kv_heads = scope.config.kv_heads_of(layer);
  const int group = scope.config.heads / kv_heads;
  Shard shard = scope.shard;
  shard.kv_heads = {shard.heads.first / group, ceil_div(shard.heads.count, group)};
  return {kv_heads, shard, &Shard::kv_heads};
}

/// Attention with grouped queries.
class AttentionLayer final : public Layer {
 public:
  explicit AttentionLayer(const Scope& scope) {
    const ModelConfig& config = scope.config;
    const LayerSpec spec = config.layer(scope.layer);
    const int head_dim = config.head_dim_of(scope.layer);
    const Axis queries = Axis(config.heads, scope.shard, &Shard::heads) * head_dim;
    const Axis kv_heads = kv_heads_of(scope, scope.layer);
    cache_ = {.kind = CacheSpec::Kind::paged,
              .window = spec.window,
              .heads = scope.shard.heads.count,
              .kv_heads = kv_heads.kept_size(),
              .head_dim = head_dim,
              .source = spec.kv_source};
    op_ = {.queries = project(scope, "q_proj", queries, Scope::Kind::projection),
           .keys = scope.buffer("k_proj", kv_width()),
           .values = scope.buffer("v_proj", kv_width()),
           .rotations = rotations_of(scope, spec.rope),
           .rotated_pairs = rotated_pairs(config, spec.rope),
           .window = spec.window,
           .scale = config.attention_scale,
           .softcap = config.attention_softcap,
           .ahead = spec.ahead};
    if (spec.kv_source < 0) {
      // An error in a shared key or value reaches several heads.
      const auto kind =
          kv_heads.size < config.heads ? Scope::Kind::sensitive : Scope::Kind::projection;
      project(scope, "k_proj", kv_heads * head_dim, kind);
      if (!spec.values_from_keys) project(scope, "v_proj", kv_heads * head_dim, kind);
    }
    output_ = {scope.buffer("attended", queries.kept_size()),
               scope.linear("o_proj", config.hidden_size, queries, config.output_bias),
               "attention output"};
    if (config.attention_gate) {
      op_.gates = project(scope, "gate_proj", queries, Scope::Kind::projection);
    }
    if (config.qk_norm) op_.query_norm = scope.norm("q_norm", head_dim);
    if (config.qk_norm && spec.kv_source < 0) op_.key_norm = scope.norm("k_norm", head_dim);
    if (config.attention_sinks) {
      op_.sinks = scope.vector("sinks", {config.heads, scope.shard, &Shard::heads});
    }
    spec.kv_source < 0 ? prepare_own_kv(scope) : prepare_shared_kv(scope, spec.kv_source);
  }

  CacheSpec cache() const override { return cache_; }

  LayerCost cost() const override {
    return {.position_operations = 4.0 * cache_.heads * cache_.head_dim};
  }

  Output forward(Backend& backend, const Input& input) const override {
    backend.linear(input.labelled("query, key, value"), projections_);
    for (const RowMap& map : maps_) backend.map_rows(map, input.rows);
    const Attention op = input.place.of(op_);
    backend.rotate_and_store(op);
    backend.attend(op, input.logit_rows_only, output_.buffer);
    return output_;
  }

 private:
  int kv_width() const { return cache_.kv_heads * cache_.head_dim; }

  BufferId project(const Scope& scope, const char* module, const Axis& outputs, Scope::Kind kind) {
    const ModelConfig& config = scope.config;
    const int inputs = config.hidden_size * config.layer(scope.layer).input_factor;
    projections_.push_back({scope.linear(module, outputs, inputs, config.qkv_bias, kind),
                            scope.buffer(module, outputs.kept_size())});
    return projections_.back().buffer;
  }

  RowMap& map_heads(BufferId from, BufferId to) {
    const int dim = cache_.head_dim;
    return maps_.emplace_back(RowMap{{from, 0, dim}, {to, 0, dim}, dim, cache_.kv_heads});
  }

  void prepare_own_kv(const Scope& scope) {
    const ModelConfig& config = scope.config;
    const bool from_keys = config.layer(scope.layer).values_from_keys;
    if (config.value_norm || from_keys) {
      RowMap& values = map_heads(from_keys ? op_.keys : op_.values, op_.values);
      if (config.value_norm) values.epsilon = config.norm_epsilon;
    }
    if (!config.is_kv_source(scope.layer)) return;
    const auto [keys, values] = shared_kv_of(scope, scope.layer);
    map_heads(op_.values, values);
    RowMap& normalised = map_heads(op_.keys, keys);
    if (!op_.key_norm) return;
    normalised.epsilon = op_.key_norm->epsilon;
    normalised.weight = op_.key_norm->weight;
  }

  /// If the source is on an earlier stage of a pipeline, its first reader here stores them again.
  void prepare_shared_kv(const Scope& scope, int source) {
    op_.stores = !scope.shard.layers.contains(source);
    for (int layer = scope.shard.layers.first; layer < scope.layer; ++layer) {
      if (scope.config.layer(layer).kv_source == source) op_.stores = false;
    }
    if (!op_.stores) return;
    const auto [keys, values] = shared_kv_of(scope, source);
    map_heads(keys, op_.keys);
    map_heads(values, op_.values);
  }

  std::vector<LinearOutput> projections_;
  std::vector<RowMap> maps_;
  Attention op_;
  Output output_;
  CacheSpec cache_;
};

}  // namespace

std::unique_ptr<Layer> make_attention(const Scope& scope) {
  return std::make_unique<AttentionLayer>(scope.in("self_attn"));
}

BufferId rotations_of(const Scope& scope, LayerSpec::Rope rope) {
  return scope.buffer(rope == LayerSpec::Rope::local ? "local rotations" : "rotations",
                      2 * rotated_pairs(scope.config, rope));
}

std::array<BufferId, 2> shared_kv_of(const Scope& scope, int source) {
  const int width = kv_heads_of(scope, source).kept_size() * scope.config.head_dim_of(source);
  // The layers of one RoPE have one source.
  const bool is_local = scope.config.layer(source).rope == LayerSpec::Rope::local;
  return {scope.buffer(is_local ? "shared local keys" : "shared keys", width),
          scope.buffer(is_local ? "shared local values" : "shared values", width)};
}

}  // namespace tokenmill
