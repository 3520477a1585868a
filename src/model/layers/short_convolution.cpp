#include "model/layers/layer.h"

namespace tokenmill {
namespace {

/// LFM2's gated convolution: C * convolution(B * x).
class ShortConvolutionLayer final : public Layer {
 public:
  explicit ShortConvolutionLayer(const Scope& scope) : shape_(scope.config.recurrent) {
    const ModelConfig& config = scope.config;
    const Axis heads(shape_.key_heads, scope.shard, &Shard::recurrent_heads);
    const Axis channels = heads * shape_.value_dim;
    const int width = channels.kept_size();
    for (const char* module : {"in_proj_b", "in_proj_c", "in_proj_x"}) {
      projections_.push_back(
          {scope.linear(module, channels, config.hidden_size, config.recurrent_bias),
           scope.buffer(module, width)});
    }
    op_ = {.channels = projections_[2].buffer,
           .taps = scope.vector("conv1d.weight", channels * shape_.conv_width)};
    if (config.convolution_bias) op_.bias = scope.vector("conv1d.bias", channels);
    output_ = {scope.buffer("recalled", width),
               scope.linear("out_proj", config.hidden_size, channels, config.recurrent_bias),
               "attention output"};
    before_ = {{projections_[0].buffer}, {op_.channels}, width, 1, RowMap::Mode::multiply};
    after_ = {{projections_[1].buffer}, {output_.buffer}, width, 1, RowMap::Mode::multiply};
    shape_.key_heads = shape_.value_heads = heads.kept_size();
  }

  CacheSpec cache() const override { return {.kind = CacheSpec::Kind::recurrent, .state = shape_}; }
  LayerCost cost() const override { return recurrent_cost(shape_); }

  Output forward(Backend& backend, const Input& input) const override {
    backend.linear(input.labelled("query, key, value"), projections_);
    backend.map_rows(before_, input.rows);
    Convolution op = op_;
    op.cache = input.place.cache;
    op.layer = input.place.index;
    backend.convolve(op, output_.buffer);
    backend.map_rows(after_, input.rows);
    return output_;
  }

 private:
  RecurrentShape shape_;  ///< Of the shard's channels.
  std::vector<LinearOutput> projections_;
  RowMap before_{};
  Convolution op_{};
  RowMap after_{};
  Output output_;
};

}  // namespace

std::unique_ptr<Layer> make_short_convolution(const Scope& scope) {
  return std::make_unique<ShortConvolutionLayer>(scope.in("conv"));
}

}  // namespace tokenmill
