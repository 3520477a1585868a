#include <array>

#include "model/draft/speculators.h"

namespace tokenmill {
namespace {

ModelConfig eagle3_layers(ModelConfig config) {
  config.first_norm = false;
  config.layer_specs[0].input_factor = 2;
  return config;
}

/// A state is a projection of several layers' residuals. The first layer attends with the next
/// token's embedding and the state side by side, and adds to the state.
class Eagle3Head final : public DraftHead {
 public:
  Eagle3Head(const SpeculatorConfig& config, const SpeculatorWeights& weights, Decoder& target,
             const ModelOptions& options, ThreadPool& pool)
      : DraftHead(eagle3_layers(config.layers), target, config.tapped, weights.tables) {
    const Scope root = scope();
    const auto is_set = [&](const char* key) { return config.fields.boolean(key).value_or(false); };
    const int width = config_.hidden_size;
    const int inputs = inventory_.width(tapped_);
    if (is_set("norm_before_fc")) input_norm_ = root.norm("input_norm", inputs);
    for (size_t i = 0; is_set("fc_norm") && i < layers.size(); ++i) {
      layer_norms_.push_back(
          root.norm("fc_norm." + std::to_string(i), target.config().hidden_size));
    }
    projection_ = root.linear("fc", width, inputs, false, Scope::Kind::sensitive);
    embedding_norm_ = root.norm("layers.0.input_layernorm", width);
    state_norm_ = root.norm("layers.0.hidden_norm", width);
    joined_ = root.buffer("joined", 2 * width);
    // Where a file does not say, vLLM takes it to be so.
    norms_residual_ = config.fields.boolean("norm_before_residual").value_or(true);
    if (!is_set("norm_output")) output_ = residual_;
    load(std::bind_front(&SpeculatorWeights::tensor, &weights), options, pool);
  }

  void forward(const Batch& batch) override {
    const int width = config_.hidden_size;
    const Columns normed_state = {joined_, width};
    begin(batch);
    embed(batch, residual_);
    normalise({residual_}, embedding_norm_, {joined_}, width, batch.rows());
    normalise({states_}, state_norm_, normed_state, width, batch.rows());
    backend().map_rows({norms_residual_ ? normed_state : Columns{states_}, {residual_}, width},
                       batch.rows());
    run_layers(batch, joined_);
  }

 private:
  BufferId combine(int rows) override {
    const int width = inventory_.width(tapped_) / static_cast<int>(layers.size());
    for (int i = 0; i < std::ssize(layer_norms_); ++i) {
      normalise({tapped_, i * width}, layer_norms_[i], {tapped_, i * width}, width, rows);
    }
    backend().linear({"states", tapped_, 0, rows, input_norm_},
                     std::array{LinearOutput{projection_, states_}});
    return states_;
  }

  std::optional<Norm> input_norm_;
  std::vector<Norm> layer_norms_;
  Linear projection_{};
  Norm embedding_norm_{};
  Norm state_norm_{};
  BufferId joined_{};
  bool norms_residual_ = false;
};

}  // namespace

std::unique_ptr<DraftHead> load_eagle3_head(const SpeculatorConfig& config,
                                            const SpeculatorWeights& weights, Decoder& target,
                                            const ModelOptions& options, ThreadPool& pool) {
  return std::make_unique<Eagle3Head>(config, weights, target, options, pool);
}

}  // namespace tokenmill
