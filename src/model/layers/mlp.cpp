#include <array>

#include "model/layers/layer.h"

namespace tokenmill {
namespace {

class MlpLayer final : public Layer {
 public:
  explicit MlpLayer(const Scope& scope)
      : weights_(scope, {scope.config.intermediate_size, scope.shard, &Shard::inner}),
        activation_(scope.config.activation),
        inner_(scope.buffer("inner", scope.shard.inner.count)) {}

  Output forward(Backend& backend, const Input& input) const override {
    const LinearInput rows = input.labelled("gate and up");
    if (weights_.gate) {
      backend.gated_linear(rows, {*weights_.gate, weights_.up, activation_}, inner_);
    } else {
      backend.linear(rows, std::array{LinearOutput{weights_.up, inner_, false, activation_}});
    }
    return {inner_, weights_.down, "down"};
  }

 private:
  MlpWeights weights_;
  Activation activation_;
  BufferId inner_;
};

}  // namespace

MlpWeights::MlpWeights(const Scope& scope, const Axis& inner) {
  const ModelConfig& config = scope.config;
  // No later layer evens out the last one's errors.
  const auto kind =
      scope.layer + 1 == config.layers ? Scope::Kind::sensitive : Scope::Kind::projection;
  if (config.gated_mlp)
    gate = scope.linear("gate_proj", inner, config.hidden_size, config.mlp_bias);
  up = scope.linear("up_proj", inner, config.hidden_size, config.mlp_bias, kind);
  down = scope.linear("down_proj", config.hidden_size, inner, config.mlp_bias, kind);
  std::vector<MatrixId>& before = scope.inventory.matrices.back().input_matrices;
  before.push_back(up.weight);
  if (gate) before.push_back(gate->weight);
}

std::unique_ptr<Layer> make_mlp(const Scope& scope) {
  return std::make_unique<MlpLayer>(scope.in("mlp"));
}

}  // namespace tokenmill
