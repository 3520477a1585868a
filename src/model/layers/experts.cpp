#include "model/layers/layer.h"

namespace tokenmill {
namespace {

/// A mixture of experts. A rank holds some of them whole.
class ExpertsLayer final : public Layer {
 public:
  explicit ExpertsLayer(const Scope& scope)
      : experts_(static_cast<ExpertsId>(scope.inventory.expert_sets.size())),
        sum_(scope.buffer("sum of experts", scope.config.hidden_size)) {
    const ModelConfig& config = scope.config;
    const MixtureParts& parts = config.mixture;
    const int hidden = config.hidden_size;
    router_ =
        scope.linear("gate", config.experts.count, hidden, parts.biases, Scope::Kind::unquantized);
    if (parts.beside_mlp) router_norm_ = {scope.vector("gate_scale", hidden), config.norm_epsilon};
    declare_experts(scope);
    if (const int latent = parts.latent_size; latent > 0) {
      to_latent_ = {scope.linear("to_latent", latent, hidden, false, Scope::Kind::sensitive),
                    scope.buffer("latent inputs", latent)};
      latent_sum_ = scope.buffer("latent sum", latent);
      from_latent_ = {scope.linear("from_latent", hidden, latent, false, Scope::Kind::sensitive),
                      sum_};
    }
    if (scope.shard.shared_inner.count > 0) shared_ = make_shared_expert(scope);
    if (shared_ && parts.shared_gate) {
      shared_gate_ = {
          scope.linear("shared_expert_gate", 1, hidden, false, Scope::Kind::unquantized),
          scope.buffer("shared gate", 1), false, Activation::sigmoid};
      shared_width_ = scope.shard.shared_inner.count;
    }
  }

  Output forward(Backend& backend, const Input& input) const override {
    const LinearInput rows = input.labelled("experts");
    Router router{router_};
    if (router_norm_) router.input = {rows.label, input.residual, 0, input.rows, router_norm_};
    if (to_latent_) {
      router.input = router.input.value_or(rows);
      backend.linear(rows, std::array{*to_latent_});
      backend.mix_experts({rows.label, to_latent_->buffer, 0, input.rows}, router, experts_,
                          latent_sum_);
      backend.linear({rows.label, latent_sum_, 0, input.rows}, std::array{from_latent_});
    } else {
      backend.mix_experts(rows, router, experts_, sum_);
    }
    if (shared_) add_shared_expert(backend, input);
    return {sum_};
  }

 private:
  static void declare_experts(const Scope& scope) {
    const ModelConfig& config = scope.config;
    const MixtureParts& parts = config.mixture;
    Inventory::Experts& set = scope.inventory.expert_sets.emplace_back();
    if (parts.selection_bias)
      set.selection_bias = scope.vector("selection_bias", config.experts.count);
    if (parts.beside_mlp) set.scales = scope.vector("expert_scale", config.experts.count);
    for (int index = scope.shard.experts.first; index < scope.shard.experts.end(); ++index) {
      Scope expert = scope.in("experts." + std::to_string(index));
      expert.is_expert = true;
      const MlpWeights mlp(expert, config.experts.intermediate_size,
                           parts.latent_size > 0 ? parts.latent_size : config.hidden_size,
                           parts.biases);
      const Linear gate = mlp.gate.value_or(mlp.up);
      set.held.push_back(
          {gate.weight, mlp.up.weight, mlp.down.weight, gate.bias, mlp.up.bias, mlp.down.bias});
    }
  }

  void add_shared_expert(Backend& backend, const Input& input) const {
    const Output inner = shared_->forward(backend, input);
    if (shared_gate_) {
      backend.linear(input.labelled("experts"), std::array{*shared_gate_});
      backend.map_rows(
          {{shared_gate_->buffer}, {inner.buffer}, shared_width_, 1, RowMap::Mode::scale},
          input.rows);
    }
    inner.project(backend, input.rows, sum_, true);
  }

  Linear router_{};
  std::optional<Norm> router_norm_;
  ExpertsId experts_;
  BufferId sum_;
  std::optional<LinearOutput> to_latent_;
  BufferId latent_sum_{};
  LinearOutput from_latent_{};
  std::unique_ptr<Layer> shared_;  ///< Null if this rank has none of it.
  std::optional<LinearOutput> shared_gate_;
  int shared_width_ = 0;
};

}  // namespace

std::unique_ptr<Layer> make_experts(const Scope& scope) {
  return std::make_unique<ExpertsLayer>(scope.in("mlp"));
}

}  // namespace tokenmill
