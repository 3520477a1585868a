#include "engine/pooling/pooling_head.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "formats/config_rules.h"
#include "formats/damage.h"
#include "formats/json_fields.h"
#include "formats/safetensors.h"
#include "formats/tensor_views.h"

namespace tokenmill {
namespace {

/// With a sum for each of a vector's lanes, so that the compiler can use them.
float lane_dot(const float* weights, std::span<const float> values) {
  std::array<float, 16> sums{};
  size_t at = 0;
  for (; at + sums.size() <= values.size(); at += sums.size()) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += weights[at + i] * values[at + i];
  }
  for (size_t i = 0; at + i < values.size(); ++i) sums[i] += weights[at + i] * values[at + i];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

SafetensorsFile module_weights(const std::filesystem::path& folder) {
  if (!exists(folder / kSafetensorsName) && exists(folder / "pytorch_model.bin")) {
    fail("{} has only PyTorch .bin weights, which are not supported; save the model as safetensors",
         folder.string());
  }
  return SafetensorsFile(folder / kSafetensorsName);
}

std::vector<float> module_values(const SafetensorsFile& file, const std::string& name, int64_t rows,
                                 int64_t columns) {
  const std::optional<Tensor> tensor = file.tensor(name);
  if (!tensor || tensor->rows != rows || tensor->columns != columns) {
    fail("{} has no tensor '{}' of {} by {} values", file.path().string(), name, rows, columns);
  }
  return tensor_values(*tensor);
}

void standardize(std::span<float> values) {
  constexpr float kEpsilon = 1e-5F;  // PyTorch's default, which the module cannot change.
  const auto count = static_cast<float>(values.size());
  const float mean = std::accumulate(values.begin(), values.end(), 0.0F) / count;
  for (float& value : values) value -= mean;
  const float deviation = std::sqrt(lane_dot(values.data(), values) / count + kEpsilon);
  for (float& value : values) value /= deviation;
}

}  // namespace

float activated(HeadActivation activation, float value) {
  switch (activation) {
    case HeadActivation::sigmoid:
      return 1 / (1 + std::exp(-value));
    case HeadActivation::tanh:
      return std::tanh(value);
    case HeadActivation::relu:
      return std::max(value, 0.0F);
    case HeadActivation::gelu:
      return value * (1 + std::erf(value / std::numbers::sqrt2_v<float>)) / 2;
    case HeadActivation::silu:
      return value / (1 + std::exp(-value));
    default:
      return value;
  }
}

void normalize_length(std::span<float> values) {
  constexpr float kShortest = 1e-12F;
  const float length = std::max(std::sqrt(lane_dot(values.data(), values)), kShortest);
  for (float& value : values) value /= length;
}

void pool_rows(PoolingMode mode, std::span<const float> rows, int width, int skipped,
               std::vector<float>& out) {
  const int count = static_cast<int>(rows.size() / width);
  const int first = mode == PoolingMode::last_token ? count - 1 : std::min(skipped, count - 1);
  const auto row = [&](int index) { return rows.data() + size_t{1} * index * width; };
  out.insert(out.end(), row(first), row(first) + width);
  if (mode == PoolingMode::cls || mode == PoolingMode::last_token) return;

  float* pooled = out.data() + out.size() - width;
  if (mode == PoolingMode::max) {
    for (int index = first + 1; index < count; ++index) {
      const float* values = row(index);
      for (int i = 0; i < width; ++i) pooled[i] = std::max(pooled[i], values[i]);
    }
    return;
  }
  std::fill_n(pooled, width, 0.0F);
  float total = 0;
  for (int index = first; index < count; ++index) {
    const float weight = mode == PoolingMode::weighted_mean ? static_cast<float>(index + 1) : 1;
    const float* values = row(index);
    for (int i = 0; i < width; ++i) pooled[i] += weight * values[i];
    total += weight;
  }
  if (mode == PoolingMode::mean_sqrt_length) total = std::sqrt(total);
  for (int i = 0; i < width; ++i) pooled[i] /= total;
}

PoolingHead::PoolingHead(std::span<const HeadModule> modules, int width) : width_(width) {
  for (const auto& [kind, folder] : modules) {
    if (kind == HeadModule::Kind::dense) {
      add_dense(folder);
    } else if (kind == HeadModule::Kind::layer_norm) {
      const SafetensorsFile file = module_weights(folder);
      layers_.push_back({kind, module_values(file, "norm.weight", 1, width_),
                         module_values(file, "norm.bias", 1, width_)});
    } else {
      layers_.push_back({kind});
    }
  }
}

void PoolingHead::add_dense(const std::filesystem::path& folder) {
  const JsonFields settings = JsonFields::read(folder / "config.json");
  if (const auto input = settings.string("module_input_name");
      input && input != "sentence_embedding") {
    fail_unsupported(settings.source(), "a Dense module that reads " + quoted_name(*input));
  }
  const int64_t outputs = settings.integer("out_features").value_or(0);
  if (outputs < 1) fail("{}: out_features must be at least 1", settings.source());
  const SafetensorsFile file = module_weights(folder);
  Layer layer{HeadModule::Kind::dense, module_values(file, "linear.weight", outputs, width_)};
  if (settings.boolean("bias").value_or(true)) {
    layer.bias = module_values(file, "linear.bias", 1, outputs);
  }
  layer.activation = activation_named(
      settings.source(), settings.string("activation_function").value_or("torch.nn.Tanh"));
  layer.adds_input = settings.boolean("use_residual").value_or(false);
  if (layer.adds_input && outputs != width_) {
    layer.input_weights = module_values(file, "residual.weight", outputs, width_);
  }
  layers_.push_back(std::move(layer));
  width_ = static_cast<int>(outputs);
}

void PoolingHead::add_score(std::vector<float> weights) {
  layers_.push_back({HeadModule::Kind::dense, std::move(weights)});
  width_ = 1;
}

std::vector<float> PoolingHead::apply_dense(const Layer& layer, std::span<const float> input) {
  std::vector<float> output(layer.weights.size() / input.size());
  for (size_t i = 0; i < output.size(); ++i) {
    const size_t row = i * input.size();
    const float bias = layer.bias.empty() ? 0 : layer.bias[i];
    output[i] = activated(layer.activation, lane_dot(&layer.weights[row], input) + bias);
    if (!layer.adds_input) continue;
    output[i] +=
        layer.input_weights.empty() ? input[i] : lane_dot(&layer.input_weights[row], input);
  }
  return output;
}

std::vector<float> PoolingHead::apply(std::vector<float> values) const {
  for (const Layer& layer : layers_) {
    if (layer.kind == HeadModule::Kind::dense) {
      values = apply_dense(layer, values);
    } else if (layer.kind == HeadModule::Kind::normalize) {
      normalize_length(values);
    } else {
      standardize(values);
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] = values[i] * layer.weights[i] + layer.bias[i];
      }
    }
  }
  return values;
}

}  // namespace tokenmill
