#include "model/layers/layer.h"

namespace tokenmill {
namespace {

/// Causal attention with grouped queries.
class AttentionLayer final : public Layer {
 public:
  explicit AttentionLayer(const Scope& scope) {
    const ModelConfig& config = scope.config;
    const LayerSpec spec = config.layer(scope.layer);
    const int hidden = config.hidden_size;
    const int head_dim = config.head_dim;
    const Axis queries = Axis(config.heads, scope.shard, &Shard::heads) * head_dim;
    const Axis keys = Axis(config.kv_heads, scope.shard, &Shard::kv_heads) * head_dim;
    const auto project = [&](const char* module, const Axis& outputs, Scope::Kind kind) {
      projections_.push_back({scope.linear(module, outputs, hidden, config.qkv_bias, kind),
                              scope.buffer(module, outputs.kept_size())});
      return projections_.back().buffer;
    };
    // An error in a shared key or value reaches several heads.
    const auto shared =
        config.kv_heads < config.heads ? Scope::Kind::sensitive : Scope::Kind::projection;
    op_ = {.queries = project("q_proj", queries, Scope::Kind::projection),
           .keys = project("k_proj", keys, shared),
           .values = project("v_proj", keys, shared),
           .rotations = rotations_of(scope, spec.rope),
           .rotated_pairs = spec.rope == LayerSpec::Rope::none
                                ? 0
                                : static_cast<int>(config.rope_frequencies.size()),
           .window = spec.window,
           .scale = config.attention_scale,
           .softcap = config.attention_softcap};
    output_ = {scope.buffer("attended", queries.kept_size()),
               scope.linear("o_proj", hidden, queries, config.output_bias), "attention output"};
    if (config.attention_gate) op_.gates = project("gate_proj", queries, Scope::Kind::projection);
    if (config.qk_norm) {
      op_.query_norm = scope.norm("q_norm", head_dim);
      op_.key_norm = scope.norm("k_norm", head_dim);
    }
    cache_ = {CacheSpec::Kind::paged, spec.window, scope.shard.heads.count,
              scope.shard.kv_heads.count, head_dim};
  }

  CacheSpec cache() const override { return cache_; }

  LayerCost cost() const override {
    return {.position_operations = 4.0 * cache_.heads * cache_.head_dim};
  }

  Output forward(Backend& backend, const Input& input) const override {
    backend.linear(input.labelled("query, key, value"), projections_);
    Attention op = op_;
    op.cache = input.place.cache;
    op.group = input.place.group;
    op.layer = input.place.index;
    backend.rotate_and_store(op);
    backend.attend(op, input.logit_rows_only, output_.buffer);
    return output_;
  }

 private:
  std::vector<LinearOutput> projections_;
  Attention op_;
  Output output_;
  CacheSpec cache_;
};

}  // namespace

std::unique_ptr<Layer> make_attention(const Scope& scope) {
  return std::make_unique<AttentionLayer>(scope.in("self_attn"));
}

BufferId rotations_of(const Scope& scope, LayerSpec::Rope rope) {
  const bool is_local = rope == LayerSpec::Rope::local;
  const ModelConfig& config = scope.config;
  const size_t pairs = (is_local ? config.local_rope_frequencies : config.rope_frequencies).size();
  return scope.buffer(is_local ? "local rotations" : "rotations", static_cast<int>(2 * pairs));
}

}  // namespace tokenmill
