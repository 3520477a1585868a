#include "backend/state_ring.h"
#include "model/layers/layer.h"

namespace tokenmill {
namespace {

Axis value_heads_of(const Axis& key_heads, const RecurrentShape& shape) {
  const int ratio = shape.value_heads / shape.key_heads;
  if (!shape.tiled_heads) return key_heads * ratio;
  Axis tiles = key_heads;
  for (int tile = 1; tile < ratio; ++tile) tiles = tiles + key_heads;
  return tiles;
}

/// Gated DeltaNet: linear attention with a recurrent state.
class DeltaRuleLayer final : public Layer {
 public:
  explicit DeltaRuleLayer(const Scope& scope) : shape_(scope.config.recurrent) {
    const int hidden = scope.config.hidden_size;
    const Axis key_heads(shape_.key_heads, scope.shard, &Shard::recurrent_heads);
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

  LayerCost cost() const override { return recurrent_cost(shape_); }

  Output forward(Backend& backend, const Input& input) const override {
    backend.linear(input.labelled("query, key, value"), projections_);
    DeltaRule op = op_;
    op.cache = input.place.cache;
    op.layer = input.place.index;
    backend.delta_rule(op, output_.buffer);
    return output_;
  }

 private:
  RecurrentShape shape_;  ///< Of the shard's heads.
  std::vector<LinearOutput> projections_;
  DeltaRule op_;
  Output output_;
};

}  // namespace

LayerCost recurrent_cost(const RecurrentShape& shape) {
  const double matrices = 1.0 * shape.values() * shape.key_dim;
  return {.token_operations = state_operations(shape) + 2.0 * shape.conv_width * shape.channels(),
          .state_bytes = sizeof(float) * (matrices + ring_positions(shape) * shape.channels())};
}

std::unique_ptr<Layer> make_delta_rule(const Scope& scope) {
  return std::make_unique<DeltaRuleLayer>(scope.in("linear_attn"));
}

}  // namespace tokenmill
