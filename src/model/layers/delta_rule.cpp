#include "backend/delta_ring.h"
#include "model/layers/layer.h"

namespace tokenmill {
namespace {

Axis value_heads_of(const Axis& key_heads, const DeltaShape& shape) {
  const int ratio = shape.value_heads / shape.key_heads;
  if (!shape.tiled_heads) return key_heads * ratio;
  Axis tiles = key_heads;
  for (int tile = 1; tile < ratio; ++tile) tiles = tiles + key_heads;
  return tiles;
}

/// Gated DeltaNet: linear attention with a recurrent state.
class DeltaRuleLayer final : public Layer {
 public:
  explicit DeltaRuleLayer(const Scope& scope) : shape_(scope.config.delta) {
    const int hidden = scope.config.hidden_size;
    const Axis key_heads(shape_.key_heads, scope.shard, &Shard::delta_heads);
    const Axis value_heads = value_heads_of(key_heads, shape_);
    const Axis keys = key_heads * shape_.key_dim;
    const Axis values = value_heads * shape_.value_dim;
    const Axis channels = keys + keys + values;
    const auto project = [&](const char* module, const Axis& outputs, Scope::Kind kind) {
      projections_.push_back({scope.linear(module, outputs, hidden, false, kind),
                              scope.buffer(module, outputs.kept_size())});
      return projections_.back().buffer;
    };
    op_ = {.channels = project("in_proj_qkv", channels, Scope::Kind::projection),
           .gates = project("in_proj_z", values, Scope::Kind::projection),
           .strengths = project("in_proj_b", value_heads, Scope::Kind::unquantized),
           .decays = project("in_proj_a", value_heads, Scope::Kind::unquantized),
           .decay_rates = scope.vector("decay_rate", value_heads),
           .decay_biases = scope.vector("dt_bias", value_heads),
           .convolution = scope.vector("conv1d.weight", channels * shape_.conv_width),
           .output_norm = scope.norm("norm", shape_.value_dim)};
    output_ = {scope.buffer("recalled", values.kept_size()),
               scope.linear("out_proj", hidden, values), "attention output"};
    shape_.key_heads = key_heads.kept_size();
    shape_.value_heads = value_heads.kept_size();
  }

  CacheSpec cache() const override { return {.kind = CacheSpec::Kind::recurrent, .state = shape_}; }

  LayerCost cost() const override {
    const double state = 1.0 * shape_.value_heads * shape_.key_dim * shape_.value_dim;
    // Each value of the state decays, is read twice and is added to.
    return {.token_operations = 7 * state + 2.0 * shape_.conv_width * shape_.channels(),
            .state_bytes = sizeof(float) * (state + ring_positions(shape_) * shape_.channels())};
  }

  Output forward(Backend& backend, const Input& input) const override {
    backend.linear(input.labelled("query, key, value"), projections_);
    DeltaRule op = op_;
    op.cache = input.place.cache;
    op.layer = input.place.index;
    backend.delta_rule(op, output_.buffer);
    return output_;
  }

 private:
  DeltaShape shape_;  ///< Of the shard's heads.
  std::vector<LinearOutput> projections_;
  DeltaRule op_;
  Output output_;
};

}  // namespace

std::unique_ptr<Layer> make_delta_rule(const Scope& scope) {
  return std::make_unique<DeltaRuleLayer>(scope.in("linear_attn"));
}

}  // namespace tokenmill
