#include "model/layers/layer.h"

namespace tokenmill {
namespace {

/// A mixture of experts. A rank holds some of them whole.
class ExpertsLayer final : public Layer {
 public:
  explicit ExpertsLayer(const Scope& scope)
      : router_(scope.linear("gate", scope.config.experts.count, scope.config.hidden_size, false,
                             Scope::Kind::unquantized)),
        experts_(static_cast<ExpertsId>(scope.inventory.expert_sets.size())),
        sum_(scope.buffer("sum of experts", scope.config.hidden_size)) {
    std::vector<Expert>& held = scope.inventory.expert_sets.emplace_back();
    for (int index = scope.shard.experts.first; index < scope.shard.experts.end(); ++index) {
      Scope expert = scope.in("experts." + std::to_string(index));
      expert.is_expert = true;
      const MlpWeights mlp(expert, scope.config.experts.intermediate_size);
      held.push_back({mlp.gate.value().weight, mlp.up.weight, mlp.down.weight});
    }
  }

  Output forward(Backend& backend, const Input& input) const override {
    backend.mix_experts(input.labelled("experts"), router_, experts_, sum_);
    return {sum_};
  }

 private:
  Linear router_;
  ExpertsId experts_;
  BufferId sum_;
};

}  // namespace

std::unique_ptr<Layer> make_experts(const Scope& scope) {
  return std::make_unique<ExpertsLayer>(scope.in("mlp"));
}

}  // namespace tokenmill
