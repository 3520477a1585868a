#include "quantize/layer_rounding.h"

#include <ranges>

#include "quantize/calibration/input_statistics.h"
#include "quantize/rounding/column_scales.h"

namespace tokenmill::quantize {
namespace {

LayerStatistics observe(const Checkpoint& checkpoint, int layer, std::vector<Matrix>& states,
                        ThreadPool& pool) {
  if (states.empty()) return {};
  Stage stage(checkpoint, layer, pool);
  LayerStatistics statistics;
  for (Matrix& state : states) {
    state = stage.forward(state);
    add_statistics(stage, statistics, pool);
  }
  return statistics;
}

struct LayerRounder {
  const Checkpoint& checkpoint;
  ThreadPool& pool;
  std::map<std::string, DType> types;
  /// For each row of a matrix or value of a vector, what undoes the scale of the column it feeds.
  std::map<std::string, std::vector<float>> factors;
  RoundedLayer rounded;

  Matrix read(const TensorSpec& spec) const {
    Matrix values = read_rows(checkpoint, spec);
    if (const auto found = factors.find(spec.name); found != factors.end()) {
      (spec.kind == TensorSpec::Kind::vector ? scale_columns : scale_rows)(values, found->second);
    }
    return values;
  }

  void round_readers(InputStatistics input) {
    std::vector<Matrix> weights(input.readers.size());
    std::vector<InputReader> readers;
    std::vector<DType> reader_types;
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i] = read(input.readers[i]);
      reader_types.push_back(types.at(input.readers[i].name));
      if (is_quantized(reader_types[i])) readers.push_back({weights[i], reader_types[i]});
    }
    const auto metric = take_metric(std::move(input.hessian), reader_types, pool);
    std::vector<float> scales;
    if (const Producer& producer = input.producer; metric && !producer.tensors.empty()) {
      const std::vector<float> balanced = balance_columns(readers, *metric, producer.channels);
      scales = choose_column_scales(readers, *metric, balanced, pool);
      std::vector<float> inverses(scales.size());
      for (size_t i = 0; i < scales.size(); ++i) inverses[producer.channels[i]] = 1 / scales[i];
      for (const std::string& name : producer.tensors) factors[name] = inverses;
    }
    for (size_t i = 0; i < weights.size(); ++i) {
      rounded[input.readers[i].name] =
          round_matrix(weights[i], {reader_types[i], metric.get(), scales}, pool);
    }
  }
};

}  // namespace

RoundedLayer round_layer(const Checkpoint& checkpoint, std::span<const FileTensor> tensors,
                         std::vector<Matrix>& states, ThreadPool& pool) {
  LayerRounder rounder{checkpoint, pool};
  for (const FileTensor& tensor : tensors) {
    for (const TensorSpec& part : tensor.parts) rounder.types[part.name] = tensor.type;
  }
  LayerStatistics statistics = observe(checkpoint, tensors[0].layer(), states, pool);
  // Last first, as an input's scales change the rows of the matrix that produces it.
  for (auto& [id, input] : std::views::reverse(statistics)) rounder.round_readers(std::move(input));
  for (const FileTensor& tensor : tensors) {
    for (const TensorSpec& part : tensor.parts) {
      if (rounder.rounded.contains(part.name)) continue;
      rounder.rounded[part.name] = round_matrix(rounder.read(part), {tensor.type}, pool);
    }
  }
  return std::move(rounder.rounded);
}

}  // namespace tokenmill::quantize
