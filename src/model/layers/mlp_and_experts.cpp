#include "model/layers/layer.h"
#include "model/tensor_group.h"

namespace tokenmill {
namespace {

/// Gemma 4's MLP and experts side by side. Each result is normalised before they are added, so
/// ranks must sum each first.
class MlpAndExpertsLayer final : public Layer {
 public:
  explicit MlpAndExpertsLayer(const Scope& scope)
      : width_(scope.config.hidden_size),
        mlp_(make_mlp(scope)),
        mlp_post_norm_(scope.norm("mlp.post_norm", width_)),
        experts_norm_(scope.norm("mlp.experts_norm", width_)),
        experts_post_norm_(scope.norm("mlp.experts_post_norm", width_)),
        sum_(scope.buffer("sum of MLP and experts", width_)) {
    const size_t first = scope.inventory.matrices.size();
    experts_ = make_experts(scope);
    scope.note_input_norm(first, experts_norm_);
  }

  Output forward(Backend& backend, const Input& input) const override {
    const auto put_normalised = [&](BufferId part, const Norm& norm, RowMap::Mode mode) {
      if (input.group != nullptr) input.group->sum(part, input.rows);
      backend.map_rows({{part}, {sum_}, width_, 1, mode, norm.epsilon, norm.weight}, input.rows);
    };
    mlp_->forward(backend, input).project(backend, input.rows, sum_, false);
    put_normalised(sum_, mlp_post_norm_, RowMap::Mode::assign);
    Input own = input;
    own.norm = experts_norm_;
    put_normalised(experts_->forward(backend, own).buffer, experts_post_norm_, RowMap::Mode::add);
    return {.buffer = sum_, .is_whole = true};
  }

 private:
  int width_;
  std::unique_ptr<Layer> mlp_;
  Norm mlp_post_norm_;
  Norm experts_norm_;
  Norm experts_post_norm_;
  BufferId sum_;
  std::unique_ptr<Layer> experts_;
};

}  // namespace

std::unique_ptr<Layer> make_mlp_and_experts(const Scope& scope) {
  return std::make_unique<MlpAndExpertsLayer>(scope);
}

}  // namespace tokenmill
