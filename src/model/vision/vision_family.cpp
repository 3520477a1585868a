#include "model/vision/vision_family.h"

#include <cmath>

#include "base/error.h"
#include "formats/scaled_matrix.h"
#include "model/families/json_settings.h"

namespace tokenmill {

void VisionFamily::read_levels(const JsonFields& processor) {
  const bool rescales = processor.boolean("do_rescale").value_or(true);
  const double factor = rescales ? processor.number("rescale_factor").value_or(1 / 255.0) : 1;
  const bool normalises = processor.boolean("do_normalize").value_or(true);
  const auto of_channel = [&](const char* key, int channel) {
    const std::vector<double> values = processor.numbers(key);
    if (values.size() != 1 && values.size() != Image::kChannels) {
      fail("{}: {} must have one value or three", processor.source(), key);
    }
    return values[channel % values.size()];
  };
  for (int channel = 0; channel < Image::kChannels; ++channel) {
    const double mean = normalises ? of_channel("image_mean", channel) : 0;
    const double deviation = normalises ? of_channel("image_std", channel) : 1;
    checked_factor(processor.source(), "image_std", deviation);
    for (int byte = 0; byte < 256; ++byte) {
      shape_.levels[channel][byte] = static_cast<float>((byte * factor - mean) / deviation);
    }
  }
}

void VisionFamily::read_block_sizes(const JsonFields& tower) {
  ModelConfig& blocks = shape_.blocks;
  blocks.hidden_size = read_size(tower, "hidden_size", kMaxHiddenSize);
  blocks.intermediate_size = read_size(tower, "intermediate_size", kMaxIntermediateSize);
  blocks.layers = read_size(tower, "num_hidden_layers", kMaxLayers, tower.integer("depth"));
  blocks.heads = read_size(tower, "num_attention_heads", kMaxHeads, tower.integer("num_heads"));
  blocks.kv_heads = read_size(tower, "num_key_value_heads", kMaxHeads, blocks.heads);
  blocks.head_dim = read_size(tower, "head_dim", kMaxHeadDim, blocks.hidden_size / blocks.heads);
  check_heads(tower.source(), blocks);
  const char* activation = tower.has("hidden_act") ? "hidden_act" : "hidden_activation";
  blocks.activation =
      tower.has(activation) ? read_encoder_activation(tower, activation) : Activation::gelu_tanh;
  const char* epsilon = tower.has("rms_norm_eps") ? "rms_norm_eps" : "layer_norm_eps";
  blocks.norm_epsilon =
      checked_epsilon(tower.source(), epsilon, tower.number(epsilon).value_or(1e-6));
  shape_.patch_size = read_size(tower, "patch_size", kMaxPatchSize);
}

void VisionFamily::set_axial_rope(const JsonFields& tower, double usual_theta) {
  const int head_dim = shape_.blocks.head_dim;
  if (head_dim % 4 != 0) fail_unsupported(tower.source(), "a vision head of this size");
  const float theta = read_factor(tower.object("rope_parameters").value_or(tower), "rope_theta",
                                  static_cast<float>(usual_theta));
  for (int pair = 0; pair < head_dim / 4; ++pair) {
    const float exponent = static_cast<float>(4 * pair) / static_cast<float>(head_dim);
    shape_.blocks.rope_frequencies.push_back(1 / std::pow(theta, exponent));
  }
}

std::string repeated_token(std::string_view token, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += token;
  return text;
}

void add_table_row(const Tensor& table, int64_t row, float weight, std::span<float> sums) {
  std::vector<float> values(table.columns);
  dequantize_rows(table, row, 1, values.data());
  for (size_t i = 0; i < values.size(); ++i) sums[i] += weight * values[i];
}

std::span<float> read_product(Backend& backend, const LinearInput& input,
                              const LinearOutput& output) {
  backend.linear(input, {&output, 1});
  return backend.read(output.buffer, input.rows);
}

void normalise_rows(Backend& backend, const Norm& norm, int width, BufferId input, BufferId output,
                    int rows) {
  backend.map_rows({.input = {input},
                    .output = {output},
                    .width = width,
                    .epsilon = norm.epsilon,
                    .weight = norm.weight,
                    .bias = norm.bias},
                   rows);
}

}  // namespace tokenmill
