#include <array>

#include "base/error.h"
#include "model/draft/speculators.h"
#include "model/families/json_settings.h"

namespace tokenmill {
namespace {

DraftHead::BlockShape read_block_shape(const SpeculatorConfig& config) {
  const JsonFields& fields = config.fields;
  const int rows = read_size(fields, "block_size", kMaxLogitRows, 8);
  const int first_guess = fields.boolean("sample_from_anchor").value_or(false) ? 0 : 1;
  if (rows <= first_guess) fail("{}: a block_size of 1 guesses nothing", fields.source());
  const int64_t mask = fields.integer("mask_token_id").value_or(-1);
  if (mask < 0 || mask >= config.layers.vocab_size) {
    fail("{}: mask_token_id must be a token of the vocabulary", fields.source());
  }
  return {rows, static_cast<TokenId>(mask), first_guess};
}

ModelConfig dflash_layers(const SpeculatorConfig& config) {
  ModelConfig layers = config.layers;
  // Where a file does not say, vLLM takes it to be so.
  const bool windows_look_ahead = config.fields.boolean("sliding_window_non_causal").value_or(true);
  for (LayerSpec& spec : layers.layer_specs) {
    if (spec.window == 0 || windows_look_ahead) spec.ahead = kAllAhead;
  }
  return layers;
}

/// Every layer makes the context's keys and values straight from the states. Only the block passes
/// through the layers, and its rows see each other.
class DFlashHead final : public DraftHead {
 public:
  DFlashHead(const SpeculatorConfig& config, const SpeculatorWeights& weights, Decoder& target,
             const ModelOptions& options, ThreadPool& pool)
      : DraftHead(dflash_layers(config), target, config.tapped, weights.tables),
        shape_(read_block_shape(config)) {
    const Scope root = scope();
    projection_ = root.linear("fc", config_.hidden_size, inventory_.width(tapped_), false,
                              Scope::Kind::sensitive);
    state_norm_ = root.norm("hidden_norm", config_.hidden_size);
    load(std::bind_front(&SpeculatorWeights::tensor, &weights), options, pool);
  }

  std::optional<BlockShape> block_shape() const override { return shape_; }

  // The batch has no logit rows, so nothing attends.
  void store_context(const Batch& batch) override {
    begin(batch);
    for (int layer = 0; layer < config_.layers; ++layer) {
      blocks_[layer].sublayers[0].layer->forward(
          backend(), {states_, batch.rows(), std::nullopt, plan_.places[layer], true});
    }
  }

  void forward(const Batch& batch) override {
    begin(batch);
    embed(batch, residual_);
    run_layers(batch, residual_);
  }

 private:
  BufferId combine(int rows) override {
    backend().linear({"states", tapped_, 0, rows}, std::array{LinearOutput{projection_, states_}});
    normalise({states_}, state_norm_, {states_}, config_.hidden_size, rows);
    return states_;
  }

  BlockShape shape_;
  Linear projection_{};
  Norm state_norm_{};
};

}  // namespace

std::unique_ptr<DraftHead> load_dflash_head(const SpeculatorConfig& config,
                                            const SpeculatorWeights& weights, Decoder& target,
                                            const ModelOptions& options, ThreadPool& pool) {
  return std::make_unique<DFlashHead>(config, weights, target, options, pool);
}

}  // namespace tokenmill
