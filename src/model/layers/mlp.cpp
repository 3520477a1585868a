#include <array>

#include "model/layers/layer.h"

namespace tokenmill {
namespace {

class MlpLayer final : public Layer {
 public:
  MlpLayer(const Scope& scope, const Axis& inner)
      : weights_(scope, inner, scope.config.hidden_size, scope.config.mlp_bias),
        activation_(scope.config.activation),
        inner_(scope.buffer("inner", inner.kept_size())) {}

  Output forward(Backend& backend, const Input& input) const override {
    const LinearInput rows = input.labelled("gate and up");
    if (weights_.gate) {
      backend.gated_linear(rows, {*weights_.gate, weights_.up, activation_, true}, inner_);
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

MlpWeights::MlpWeights(const Scope& scope, const Axis& inner, int width, bool has_bias) {
  const ModelConfig& config = scope.config;
  // No later layer evens out the last one's errors.
  const auto kind =
      scope.layer + 1 == config.layers ? Scope::Kind::sensitive : Scope::Kind::projection;
  if (config.gated_mlp) gate = scope.linear("gate_proj", inner, width, has_bias);
  up = scope.linear("up_proj", inner, width, has_bias, kind);
  down = scope.linear("down_proj", width, inner, has_bias, kind);
  std::vector<MatrixId>& before = scope.inventory.matrices.back().input_matrices;
  before.push_back(up.weight);
  if (gate) before.push_back(gate->weight);
}

std::unique_ptr<Layer> make_mlp(const Scope& scope) {
  const Axis inner(scope.config.intermediate_size, scope.shard, &Shard::inner);
  return std::make_unique<MlpLayer>(scope.in("mlp"),
                                    inner * scope.config.layer(scope.layer).mlp_factor);
}

std::unique_ptr<Layer> make_shared_expert(const Scope& scope) {
  const Axis inner(scope.config.mixture.shared_size, scope.shard, &Shard::shared_inner);
  return std::make_unique<MlpLayer>(scope.in("shared_expert"), inner);
}

}  // namespace tokenmill
