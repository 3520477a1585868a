#include "quantize/quantize_model.h"

#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "quantize/calibration/layer_hessians.h"
#include "quantize/calibration/sensitivity.h"
#include "quantize/gguf/model_writer.h"
#include "quantize/old_output.h"
#include "quantize/progress.h"
#include "quantize/rounding/round.h"
#include "quantize/supported_models.h"

namespace tokenmill::quantize {
namespace {

/// Finds a missing or misshapen matrix before the long work starts.
void check_matrices(const Checkpoint& checkpoint) {
  bool quantized = false;
  for (const MatrixSpec& matrix : list_matrices(checkpoint.config())) {
    const DType type = checkpoint.tensor(matrix.name + ".weight", matrix.rows, matrix.columns).type;
    quantized = quantized || is_quantized(type);
  }
  if (quantized) {
    log_warning(
        "the model is quantized already, so errors add up; start from 16-bit weights if you can");
  }
}

double bits_per_weight(std::span<const MatrixSpec> matrices, size_t bytes) {
  int64_t weights = 0;
  for (const MatrixSpec& matrix : matrices) weights += matrix.values();
  return 8 * static_cast<double>(bytes) / static_cast<double>(weights);
}

/// The bytes that a mix of types may take; empty if the types are fixed.
std::optional<size_t> mix_budget(const QuantizeOptions& options, const ModelConfig& config) {
  if (!options.calibration || !(options.bits || options.type.is_mix)) return std::nullopt;
  const std::vector<MatrixSpec> matrices = list_matrices(config);
  if (!options.bits) return plan_bytes(matrices, fixed_plan(options.type, config, matrices));
  size_t least = 0;
  for (const MatrixSpec& matrix : matrices) {
    least += matrix_bytes(matrix, candidate_types(matrix.columns)[0]);
  }
  const auto budget = static_cast<size_t>(*options.bits / bits_per_weight(matrices, 1) + 0.01);
  if (budget < least) {
    fail<UsageError>("--bits {}: the narrowest types that fit this model's widths take {:.2f}",
                     *options.bits, std::ceil(100 * bits_per_weight(matrices, least)) / 100);
  }
  return budget;
}

/// The metric of the head's inputs, which come from the last layer's `states`.
std::optional<ErrorMetric> head_metric(const Checkpoint& checkpoint,
                                       const std::vector<Matrix>& states, DType type,
                                       std::span<const float> embedding_weights, ThreadPool& pool) {
  // Rounding a tied head for its own inputs alone would spoil it as embeddings.
  if (states.empty() || (checkpoint.config().tied_embeddings && embedding_weights.empty()))
    return {};
  Hessian hessian(checkpoint.config().hidden_size);
  for (const Matrix& state : states) hessian.add(head_input(checkpoint, state), pool);
  hessian.add_diagonal(embedding_weights);
  return take_metric(std::move(hessian), std::span(&type, 1), pool);
}

void write_weights(const Checkpoint& checkpoint, std::span<const DType> plan,
                   const Windows& windows, std::span<const float> embedding_weights,
                   ModelWriter& writer, ThreadPool& pool) {
  const ModelConfig& config = checkpoint.config();
  const std::vector<MatrixSpec> matrices = list_matrices(config);
  const size_t first_table = config.layers * kProjections;
  StageProgress progress("quantizing", config.layers + static_cast<int>(plan.size() - first_table));
  std::vector<Matrix> states = embed(checkpoint, windows);
  for (int layer = 0; layer < config.layers; ++layer) {
    LayerTensors tensors = read_layer(checkpoint, layer);
    const RoundedLayer rounded = round_layer(
        config, tensors, plan.subspan(layer * kProjections, kProjections), states, pool);
    writer.write_layer(layer, tensors, rounded);
    progress.advance();
  }
  for (size_t i = first_table; i < plan.size(); ++i) {
    std::optional<ErrorMetric> metric;
    if (i + 1 == plan.size())
      metric = head_metric(checkpoint, states, plan[i], embedding_weights, pool);
    for (int first = 0; first < config.vocab_size; first += kVocabularySlice) {
      const Matrix rows = read_rows(checkpoint, matrices[i], first, kVocabularySlice);
      writer.write_table_rows(matrices[i],
                              round_matrix(rows, {plan[i], metric ? &*metric : nullptr}, pool));
    }
    progress.advance();
  }
}

}  // namespace

QuantizeReport quantize_model(const QuantizeOptions& options, ThreadPool& pool) {
  std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(options.model);
  ModelConfig config = writable_config(options.model.string(), checkpoint->config());
  if (options.drop_layers >= config.layers) {
    fail<UsageError>("--drop-layers {}: the model has {} layers, and one must stay",
                     options.drop_layers, config.layers);
  }
  config.layers -= options.drop_layers;
  const std::optional<size_t> budget = mix_budget(options, config);
  check_matrices(*checkpoint);
  ModelWriter writer(options.output);
  ModelDescription description = describe_model(options.model, config, options.name);
  check_old_output(options, *checkpoint);
  Windows windows;
  if (options.calibration) {
    windows = read_calibration_text(*options.calibration, options.model, config);
    log_info("calibrating on {} tokens", count_tokens(windows));
  }

  QuantizeReport report{};
  if (options.drop_layers > 0) {
    report.pruning = drop_layers(checkpoint, options.drop_layers, probe_windows(windows), pool);
  }
  if (!is_quantized(options.type.type)) windows.clear();
  const std::vector<MatrixSpec> matrices = list_matrices(config);
  std::vector<DType> plan = fixed_plan(options.type, config, matrices);
  Sensitivity sensitivity;
  if (budget) {
    sensitivity = measure_sensitivity(*checkpoint, probe_windows(windows), pool);
    plan = plan_within(*budget, matrices, sensitivity.costs);
  }

  description.metadata.set_integer(config.architecture + ".block_count", config.layers);
  description.metadata.set_integer("general.file_type", options.type.number);
  description.metadata.set_integer("general.quantization_version", 2);
  writer.start(config, description, plan);
  write_weights(*checkpoint, plan, windows, sensitivity.embedding_weights, writer, pool);
  report.file_bytes = writer.finish(read_final_norm(*checkpoint));
  report.bits = bits_per_weight(matrices, plan_bytes(matrices, plan));
  for (const DType type : plan) ++report.matrices_by_type[type];
  return report;
}

}  // namespace tokenmill::quantize
