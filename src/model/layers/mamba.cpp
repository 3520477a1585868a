#include "model/layers/layer.h"

namespace tokenmill {
namespace {

/// Mamba-2. Its norm spans a group, so ranks divide it by groups or else each run all of it.
class MambaLayer final : public Layer {
 public:
  explicit MambaLayer(const Scope& scope) : shape_(scope.config.recurrent) {
    const ModelConfig& config = scope.config;
    const Axis groups(shape_.key_heads, scope.shard, &Shard::recurrent_heads);
    const Axis heads = groups * (shape_.value_heads / shape_.key_heads);
    const Axis values = heads * shape_.value_dim;
    const Axis channels = values + groups * shape_.key_dim + groups * shape_.key_dim;
    const auto project = [&](const char* module, const Axis& outputs, Scope::Kind kind) {
      projections_.push_back(
          {scope.linear(module, outputs, config.hidden_size, config.recurrent_bias, kind),
           scope.buffer(module, outputs.kept_size())});
      return projections_.back().buffer;
    };
    const BufferId gates = project("in_proj_z", values, Scope::Kind::projection);
    projections_.back().activation = Activation::silu;
    op_ = {.convolution = {.channels = project("in_proj_xbc", channels, Scope::Kind::projection),
                           .taps = scope.vector("conv1d.weight", channels * shape_.conv_width)},
           .steps = project("in_proj_dt", heads, Scope::Kind::sensitive),
           .decay_rates = scope.vector("decay_rate", heads),
           .step_biases = scope.vector("dt_bias", heads),
           .skips = scope.vector("D", heads)};
    if (config.convolution_bias) op_.convolution.bias = scope.vector("conv1d.bias", channels);
    const BufferId result = scope.buffer("recalled", values.kept_size());
    const int width = values.size / groups.size;
    gate_ = {{gates}, {result}, values.kept_size(), 1, RowMap::Mode::multiply};
    norm_ = {.input = {result, 0, width},
             .output = {result, 0, width},
             .width = width,
             .runs = groups.kept_size(),
             .epsilon = config.norm_epsilon,
             .weight = scope.vector("norm.weight", values)};
    output_ = {result, scope.linear("out_proj", config.hidden_size, values, config.recurrent_bias),
               "attention output", groups.kept_size() == groups.size};
    shape_.key_heads = groups.kept_size();
    shape_.value_heads = heads.kept_size();
  }

  CacheSpec cache() const override { return {.kind = CacheSpec::Kind::recurrent, .state = shape_}; }
  LayerCost cost() const override { return recurrent_cost(shape_); }

  Output forward(Backend& backend, const Input& input) const override {
    backend.linear(input.labelled("query, key, value"), projections_);
    StateSpace op = op_;
    op.convolution.cache = input.place.cache;
    op.convolution.layer = input.place.index;
    backend.state_space(op, output_.buffer);
    backend.map_rows(gate_, input.rows);
    backend.map_rows(norm_, input.rows);
    return output_;
  }

 private:
  RecurrentShape shape_;  ///< Of the shard's heads.
  std::vector<LinearOutput> projections_;
  StateSpace op_{};
  RowMap gate_{};
  RowMap norm_{};
  Output output_;
};

}  // namespace

std::unique_ptr<Layer> make_mamba(const Scope& scope) {
  return std::make_unique<MambaLayer>(scope.in("mamba"));
}

}  // namespace tokenmill
