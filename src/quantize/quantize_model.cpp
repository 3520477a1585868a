#include "quantize/quantize_model.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "model/checkpoint/gguf_model.h"
#include "quantize/calibration/input_statistics.h"
#include "quantize/calibration/sensitivity.h"
#include "quantize/gguf/description.h"
#include "quantize/gguf/tiled_heads.h"
#include "quantize/layer_rounding.h"
#include "quantize/old_output.h"
#include "quantize/progress.h"
#include "quantize/rounding/round.h"

namespace tokenmill::quantize {
namespace {

double bits_per_weight(std::span<const FileTensor> tensors, size_t bytes) {
  int64_t weights = 0;
  for (const FileTensor& tensor : tensors) weights += tensor.is_quantizable() ? tensor.values() : 0;
  return 8 * static_cast<double>(bytes) / static_cast<double>(weights);
}

/// The bytes that a mix of types may take; empty if the types are fixed.
std::optional<size_t> mix_budget(const QuantizeOptions& options, std::vector<FileTensor> fixed) {
  if (!options.calibration || !(options.bits || options.type.is_mix)) return std::nullopt;
  if (!options.bits) return plan_bytes(fixed);
  for (FileTensor& tensor : fixed) tensor.type = candidate_types(tensor.columns())[0];
  const size_t least = plan_bytes(fixed);
  const auto budget = static_cast<size_t>(*options.bits / bits_per_weight(fixed, 1) + 0.01);
  if (budget < least) {
    fail<UsageError>("--bits {}: the narrowest types that fit this model's widths take {:.2f}",
                     *options.bits, std::ceil(100 * bits_per_weight(fixed, least)) / 100);
  }
  return budget;
}

/// What the file will hold. Making it finds what would fail after the long work.
struct FilePlan {
  ModelDescription description;
  std::vector<FileTensor> tensors;
  std::optional<size_t> budget;

  FilePlan(const QuantizeOptions& options, const ModelConfig& config)
      : description(describe_model(options.model, config, options.model.string())),
        tensors(file_tensors(config)) {
    plan_fixed(options.type, config, tensors);
    budget = mix_budget(options, tensors);
    GgufMetadata& metadata = description.metadata;
    metadata.set_integer("general.file_type", options.type.number);
    metadata.set_integer("general.quantization_version", 2);
    if (is_gguf(options.model)) return;
    metadata.set_string("general.name", options.name);
    describe_text(options.model, config.vocab_size, metadata);
  }
};

/// The metric of the head's inputs, which come from the last layer's `states`.
std::unique_ptr<ErrorMetric> head_metric(const Checkpoint& checkpoint,
                                         const std::vector<Matrix>& states, DType type,
                                         std::span<const float> embedding_weights,
                                         ThreadPool& pool) {
  // Rounding a tied head for its own inputs alone would spoil it as embeddings.
  if (states.empty() || (checkpoint.config().tied_embeddings && embedding_weights.empty()))
    return {};
  Stage tables(checkpoint, Stage::kTables, pool);
  Hessian hessian(checkpoint.config().hidden_size);
  for (const Matrix& state : states) hessian.add(tables.head_input(state), pool);
  hessian.add_diagonal(embedding_weights);
  return take_metric(std::move(hessian), std::span(&type, 1), pool);
}

/// Puts the rows of the tensor's parts in their places.
std::vector<std::byte> assemble(const FileTensor& tensor, const ModelConfig& config,
                                const RoundedLayer& rounded) {
  const TensorLayout layout = gguf_layout(config);
  std::vector<std::byte> bytes(tensor.bytes());
  for (const TensorSpec& part : tensor.parts) {
    const std::vector<int64_t> places = stored_place(layout, config, part).rows;
    const std::vector<std::byte>& rows = rounded.at(part.name);
    const size_t row_bytes = rows.size() / places.size();
    for (size_t row = 0; row < places.size(); ++row) {
      std::copy_n(&rows[row * row_bytes], row_bytes, &bytes[places[row] * row_bytes]);
    }
  }
  return bytes;
}

void write_weights(const Checkpoint& checkpoint, std::span<const FileTensor> tensors,
                   const Windows& windows, std::span<const float> embedding_weights,
                   GgufWriter& writer, ThreadPool& pool) {
  const ModelConfig& config = checkpoint.config();
  StageProgress progress("quantizing", config.layers + 1);
  std::vector<Matrix> states;
  if (!windows.empty()) states = Stage(checkpoint, Stage::kTables, pool).embed(windows);
  for (int layer = 0; layer < config.layers; ++layer) {
    const auto own = tensors.first(std::ranges::count(tensors, layer, &FileTensor::layer));
    const RoundedLayer rounded = round_layer(checkpoint, own, states, pool);
    for (const FileTensor& tensor : own)
      writer.write(tensor.name, assemble(tensor, config, rounded));
    tensors = tensors.subspan(own.size());
    progress.advance();
  }
  for (const FileTensor& tensor : tensors) {
    const TensorSpec& spec = tensor.parts[0];
    std::unique_ptr<ErrorMetric> metric;
    if (is_head(spec, config)) {
      metric = head_metric(checkpoint, states, tensor.type, embedding_weights, pool);
    }
    for (int first = 0; first < spec.rows.size; first += kSliceRows) {
      writer.write(tensor.name, round_matrix(read_rows(checkpoint, spec, first, kSliceRows),
                                             {tensor.type, metric.get()}, pool));
    }
  }
  progress.advance();
}

}  // namespace

QuantizeReport quantize_model(const QuantizeOptions& options, ThreadPool& pool) {
  std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(options.model);
  if (const int layers = checkpoint->config().layers; options.drop_layers >= layers) {
    fail<UsageError>("--drop-layers {}: the model has {} layers, and one must stay",
                     options.drop_layers, layers);
  }
  if (const ModelConfig& config = checkpoint->config();
      options.drop_layers > 0 &&
      (config.layer_input_size > 0 || config.layer(config.layers - 1).kv_source >= 0)) {
    fail<UsageError>(
        "--drop-layers cannot work on layers that have embeddings of their own, or share keys and "
        "values");
  }
  GgufWriter writer(options.output);
  FilePlan plan(options, checkpoint->config());
  if (has_quantized_matrices(*checkpoint)) {
    log_warning(
        "the model is quantized already, so errors add up; start from 16-bit weights if you can");
  }
  check_old_output(options, *checkpoint);
  checkpoint = with_tiled_heads(std::move(checkpoint));
  Windows windows;
  if (options.calibration) {
    windows = read_calibration_text(*options.calibration, options.model, checkpoint->config());
    log_info("calibrating on {} tokens", count_tokens(windows));
  }

  QuantizeReport report{};
  if (options.drop_layers > 0) {
    report.pruning = drop_layers(checkpoint, options.drop_layers, probe_windows(windows), pool);
    plan = FilePlan(options, checkpoint->config());
  }
  if (!is_quantized(options.type.type)) windows.clear();
  Sensitivity sensitivity;
  if (plan.budget) {
    sensitivity = measure_sensitivity(*checkpoint, probe_windows(windows), pool);
    plan_within(*plan.budget, sensitivity.costs, plan.tensors);
  }

  writer.start(plan.description.metadata, plan.description.list(plan.tensors));
  for (const auto& [name, values] : plan.description.rope_divisors) {
    writer.write(name, std::as_bytes(std::span(values)));
  }
  write_weights(*checkpoint, plan.tensors, windows, sensitivity.embedding_weights, writer, pool);
  report.file_bytes = writer.commit();
  report.bits = bits_per_weight(plan.tensors, plan_bytes(plan.tensors));
  for (const FileTensor& tensor : plan.tensors) {
    if (tensor.is_quantizable()) ++report.matrices_by_type[tensor.type];
  }
  return report;
}

}  // namespace tokenmill::quantize
