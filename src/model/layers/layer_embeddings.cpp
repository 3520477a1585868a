#include <cmath>
#include <numbers>

#include "model/layers/layer.h"

// Gemma 4's per-layer embeddings. They are narrow, so every rank computes all of them.
namespace tokenmill {
namespace {

/// For every layer, (a row of a table + a normalised projection of the embedding) / sqrt(2).
class LayerEmbeddings final : public Layer {
 public:
  explicit LayerEmbeddings(const Scope& scope) {
    const ModelConfig& config = scope.config;
    const int size = config.layer_input_size;
    const int width = config.layers * size;
    table_ = scope
                 .linear("embed_tokens_per_layer", config.vocab_size, width, false,
                         Scope::Kind::layer_embeddings)
                 .weight;
    table_scale_ = std::sqrt(static_cast<float>(size) / 2);
    projection_ = {scope.linear("per_layer_model_projection", width, config.hidden_size, false,
                                Scope::Kind::sensitive),
                   scope.buffer("projected embeddings", width)};
    // The projection is divided by sqrt(hidden_size), which the norm undoes but for its epsilon.
    sum_ = {.input = {projection_.buffer, 0, size},
            .output = {layer_inputs_of(scope), 0, size},
            .width = size,
            .runs = config.layers,
            .mode = RowMap::Mode::add,
            .epsilon = config.norm_epsilon * static_cast<float>(config.hidden_size),
            .weight = scope.norm("per_layer_projection_norm", size).weight,
            .factor = 1 / std::numbers::sqrt2_v<float>};
  }

  Output forward(Backend& backend, const Input& input) const override {
    const BufferId inputs = sum_.output.buffer;
    backend.embed(table_, inputs);
    backend.scale(inputs, input.rows, table_scale_, 0);
    backend.linear(input.labelled("layer embeddings"), std::array{projection_});
    backend.map_rows(sum_, input.rows);
    return {inputs};
  }

 private:
  MatrixId table_{};
  float table_scale_ = 1;
  LinearOutput projection_{};
  RowMap sum_{};
};

/// Gates the layer's own embedding by the residual.
class LayerInput final : public Layer {
 public:
  explicit LayerInput(const Scope& scope) {
    const ModelConfig& config = scope.config;
    const int size = config.layer_input_size;
    const auto linear = [&](const char* module, int outputs, int inputs) {
      return scope.linear(module, outputs, inputs, false, Scope::Kind::sensitive);
    };
    gate_ = {linear("per_layer_input_gate", size, config.hidden_size),
             scope.buffer("layer input", size), false, config.activation};
    product_ = {{layer_inputs_of(scope), scope.layer * size},
                {gate_.buffer},
                size,
                1,
                RowMap::Mode::multiply};
    output_ = {gate_.buffer, linear("per_layer_projection", config.hidden_size, size),
               "layer embeddings", true};
  }

  Output forward(Backend& backend, const Input& input) const override {
    backend.linear(input.labelled("layer embeddings"), std::array{gate_});
    backend.map_rows(product_, input.rows);
    return output_;
  }

 private:
  LinearOutput gate_{};
  RowMap product_{};
  Output output_;
};

}  // namespace

BufferId layer_inputs_of(const Scope& scope) {
  return scope.buffer("layer inputs", scope.config.layers * scope.config.layer_input_size);
}

std::unique_ptr<Layer> make_layer_embeddings(const Scope& scope) {
  return std::make_unique<LayerEmbeddings>(scope.in("model"));
}

std::unique_ptr<Layer> make_layer_input(const Scope& scope) {
  return std::make_unique<LayerInput>(scope);
}

}  // namespace tokenmill
