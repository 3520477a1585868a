#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "quantize/calibration/sensitivity.h"
#include "quantize/calibration/stage.h"
#include "quantize/rounding/round.h"
#include "quantize/samples.h"
#include "support/model_configs.h"

namespace tokenmill::quantize {
namespace {

/// A Llama with every optional part.
ModelConfig with_biases_and_head_norms() {
  ModelConfig config = tiny_llama();
  config.vocab_size = 90;
  config.hidden_size = 32;
  config.qkv_bias = config.output_bias = config.mlp_bias = config.qk_norm = true;
  config.rope_magnitude = 1.1F;
  return config;
}

ModelConfig with_scales_and_gates() {
  ModelConfig config = tiny_llama();
  config.attention_gate = true;
  config.residual_scale = config.logit_scale = 0.5F;
  config.attention_scale = 0.1F;
  config.rope_frequencies.resize(2);
  return config;
}

/// Its tensors are made on first use and may be edited.
class EditableCheckpoint : public Checkpoint {
 public:
  explicit EditableCheckpoint(ModelConfig config) : config_(std::move(config)) {}

  const ModelConfig& config() const override { return config_; }
  std::vector<std::filesystem::path> files() const override { return {}; }

  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const override {
    if (!tensors.contains(name)) {
      Matrix made = normal_matrix(rows, columns, tensors.size(), 1 / std::sqrt(1.0F * columns));
      for (float& number : made.values()) number += name.ends_with("norm.weight") ? 1 : 0;
      if (name.ends_with("decay_rate")) std::ranges::fill(made.values(), -0.1F);
      if (name.ends_with("conv1d.weight")) made = normal_matrix(rows, columns, 0, 0.5F);
      tensors[name] = made;
    }
    return {name, DType::f32, rows, columns, std::as_bytes(tensors[name].values())};
  }

  mutable std::map<std::string, Matrix> tensors;

 private:
  ModelConfig config_;
};

class CalibrationTest : public testing::TestWithParam<ModelConfig (*)()> {
 protected:
  static Windows random_windows(int count, int length) {
    std::mt19937 random;
    Windows windows(count, std::vector<TokenId>(length));
    for (auto& window : windows) std::ranges::generate(window, [&] { return random() % 90; });
    return windows;
  }

  Stage stage(int layer) { return {checkpoint, layer, pool, Device::reference}; }

  /// Before the layer, or with kTables after the last.
  std::vector<Matrix> states_at(int layer, const Windows& windows) {
    std::vector<Matrix> states = stage(Stage::kTables).embed(windows);
    for (int i = 0; i < (layer == Stage::kTables ? 2 : layer); ++i) stage(i).advance(states);
    return states;
  }

  std::vector<Matrix> probabilities(const Windows& windows) {
    std::vector<Matrix> states = states_at(Stage::kTables, windows);
    for (Matrix& state : states) state = stage(Stage::kTables).predict(state);
    return states;
  }

  std::optional<ErrorMetric> metric_of(const TensorSpec& matrix, const Windows& windows) {
    if (matrix.kind == TensorSpec::Kind::embeddings) return std::nullopt;
    Stage own = stage(matrix.layer);
    Hessian hessian(matrix.columns.size);
    for (const Matrix& state : states_at(matrix.layer, windows)) {
      matrix.layer == Stage::kTables ? own.predict(state) : own.forward(state);
      for (const Product& product : own.products()) {
        for (const MatrixId id : product.matrices) {
          if (own.inventory()[id].name == matrix.name) hessian.add(product.input->value, pool);
        }
      }
    }
    return ErrorMetric(std::move(hessian), 32, pool);
  }

  EditableCheckpoint checkpoint{GetParam()()};
  ThreadPool pool{1};
};

class EveryLayer : public CalibrationTest {};
class ExactGradients : public CalibrationTest {};
class Pricing : public CalibrationTest {};

INSTANTIATE_TEST_SUITE_P(Calibration, EveryLayer,
                         testing::Values(with_biases_and_head_norms, with_scales_and_gates,
                                         tiny_with_windows, tiny_with_positions, tiny_with_experts,
                                         tiny_with_delta_rule, tiny_with_layer_embeddings,
                                         tiny_with_shared_kv, tiny_with_latent_attention,
                                         tiny_with_every_part_of_a_mixture, tiny_with_mamba));
INSTANTIATE_TEST_SUITE_P(Calibration, ExactGradients,
                         testing::Values(with_biases_and_head_norms, with_scales_and_gates,
                                         tiny_with_windows, tiny_with_positions,
                                         tiny_with_layer_embeddings, tiny_with_shared_kv,
                                         tiny_with_latent_attention));
INSTANTIATE_TEST_SUITE_P(Calibration, Pricing,
                         testing::Values(with_biases_and_head_norms, tiny_with_experts,
                                         tiny_with_delta_rule));

TEST_P(EveryLayer, TheForwardPassAgreesWithTheEngine) {
  constexpr int kRows = 80;
  const Windows windows = random_windows(1, kRows);
  auto backend = make_backend({.device = Device::reference}, pool);
  DecoderWeights weights = load_decoder_weights(checkpoint, Quantization::none, {}, *backend);
  const auto model = make_decoder(checkpoint.config(), std::move(weights), std::move(backend));
  SoloBatch batches(model->cache_layout(), kRows, kRows);
  model->reserve({.rows = kRows, .sequences = 1, .context = kRows, .kv_blocks = batches.blocks()});
  model->forward(batches.next(windows[0], 0, kRows));
  const Matrix ours = probabilities(windows)[0];
  for (int row = 0; row < kRows; ++row) {
    const std::span<float> logits = model->logits(row, 1);
    for (int i = 1; i < 90; ++i) {
      ASSERT_NEAR(std::log(ours[row][i] / ours[row][0]), logits[i] - logits[0], 1e-4);
    }
  }
}

TEST_P(ExactGradients, AgreeWithFiniteDifferences) {
  Stage layer = stage(0);
  const int width = stage(Stage::kTables).embed(std::vector<TokenId>(1)).columns();
  const Matrix input = normal_matrix(20, width, 1);
  const Matrix slope = normal_matrix(20, width, 2);
  layer.forward(input);
  const Matrix gradient = layer.backward(slope);
  std::vector<float> expected;
  std::vector<float> actual;
  for (size_t i = 0; i < input.values().size(); i += 13) {
    const auto moved = [&](float step) {
      Matrix changed = input;
      changed.values()[i] += step;
      return dot(layer.forward(changed).values(), slope.values());
    };
    expected.push_back(static_cast<float>((moved(0.01F) - moved(-0.01F)) / 0.02));
    actual.push_back(gradient.values()[i]);
  }
  EXPECT_LT(relative_distance(expected, actual), 1e-3);
}

TEST_P(Pricing, SensitivityPredictsTheDivergenceThatRoundingCauses) {
  const Windows windows = random_windows(4, 128);
  const Sensitivity sensitivity = measure_sensitivity(checkpoint, windows, pool);
  const std::vector<Matrix> exact = probabilities(windows);
  for (const TensorSpec& matrix : model_tensors(checkpoint.config())) {
    // A changed choice of experts is a jump, which no gradient sees.
    const bool precedes_a_router =
        checkpoint.config().experts.count > 0 && !(matrix.is_expert && matrix.layer == 1);
    if (!matrix.is_quantizable() || precedes_a_router) continue;
    Matrix& weights = checkpoint.tensors[matrix.name];
    const Matrix original = weights;
    const auto [type, predicted] = sensitivity.costs.at(matrix.name)[2];
    const std::optional<ErrorMetric> metric = metric_of(matrix, windows);
    const Matrix errors = rounding_errors(weights, {type, metric ? &*metric : nullptr});
    std::ranges::transform(original.values(), errors.values(), weights.values().begin(),
                           std::minus());
    const std::vector<Matrix> rounded = probabilities(windows);
    weights = original;
    double divergence = 0;
    for (size_t window = 0; window < windows.size(); ++window) {
      const float* q = rounded[window][0];
      for (const float p : exact[window].values()) divergence += p * std::log(double{p} / *q++);
    }
    EXPECT_NEAR(std::log2(predicted * count_tokens(windows) / divergence), 0, 1) << matrix.name;
  }
}

}  // namespace
}  // namespace tokenmill::quantize
