#include "model/families/gguf_settings.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/tensor_views.h"
#include "model/checkpoint/gguf_model.h"

namespace tokenmill {
namespace {

std::vector<float> read_gguf_divisors(const GgufSettings& settings, std::string_view name,
                                      int pairs) {
  const auto* entry = settings.tensor(name);
  if (entry == nullptr) return {};
  const Tensor tensor = settings.file.tensor(*entry);
  if (tensor.type != DType::f32 || tensor.rows != 1 || tensor.columns != pairs) {
    fail("{}: {} must be {} F32 values", settings.source, name, pairs);
  }
  return tensor_values(tensor);
}

void read_yarn(const GgufSettings& settings, RopeSettings& rope) {
  rope.beta_fast = settings.number("rope.scaling.yarn_beta_fast").value_or(rope.beta_fast);
  rope.beta_slow = settings.number("rope.scaling.yarn_beta_slow").value_or(rope.beta_slow);
  rope.truncate =
      settings.file.boolean(settings.prefix + "rope.scaling.yarn_truncate").value_or(true);
  const double weight = settings.number("rope.scaling.yarn_log_multiplier").value_or(0);
  rope.attention_factor =
      settings.number("rope.scaling.yarn_attn_factor")
          .value_or(yarn_magnitude(rope.factor) / yarn_magnitude(rope.factor, weight));
}

}  // namespace

std::optional<int64_t> GgufSettings::integer(const std::string& key) const {
  if (file.array_size(prefix + key) == 0) return file.integer(prefix + key);
  std::vector<int64_t> values = file.integers(prefix + key);
  if (layers_differ) {
    std::erase(values, 0);
    return values.empty() ? 0 : std::ranges::min(values);
  }
  if (std::ranges::count(values, values[0]) != std::ssize(values)) {
    fail_unsupported(source, fmt::format("a {}{} that differs between layers", prefix, key));
  }
  return values[0];
}

int GgufSettings::size(const std::string& key, int limit, std::optional<int64_t> fallback) const {
  const std::optional<int64_t> value = integer(key);
  return checked_size(source, prefix + key, value ? value : fallback, limit);
}

std::vector<int64_t> GgufSettings::by_layer(const std::string& key,
                                            const ModelConfig& config) const {
  if (file.array_size(prefix + key) == 0) {
    return std::vector<int64_t>(config.layers, integer(key).value_or(0));
  }
  std::vector<int64_t> values = file.integers(prefix + key);
  check_layer_count(source, prefix + key, values.size(), config);
  return values;
}

float GgufSettings::factor(const std::string& key, float fallback) const {
  const double value = number(key).value_or(0);
  return value != 0 ? checked_factor(source, prefix + key, value) : fallback;
}

std::vector<bool> GgufSettings::layer_flags(const std::string& key, int64_t period,
                                            const ModelConfig& config) const {
  if (file.array_size(prefix + key) > 0) {
    std::vector<bool> flags = file.booleans(prefix + key);
    check_layer_count(source, prefix + key, flags.size(), config);
    return flags;
  }
  std::vector<bool> flags(config.layers);
  for (int i = 0; i < config.layers; ++i) flags[i] = period <= 0 || (i + 1) % period != 0;
  return flags;
}

const GgufFile::TensorEntry* GgufSettings::tensor(std::string_view name) const {
  const auto found = std::ranges::find(file.tensors(), name, &GgufFile::TensorEntry::name);
  return found != file.tensors().end() ? &*found : nullptr;
}

bool GgufSettings::has_tensor_ending(std::string_view ending) const {
  return std::ranges::any_of(file.tensors(),
                             [&](const auto& entry) { return entry.name.ends_with(ending); });
}

void write_by_layer(const std::string& key, const ModelConfig& config,
                    const std::function<int(int)>& value, GgufMetadata& keys) {
  std::vector<int32_t> values(config.layers);
  for (int layer = 0; layer < config.layers; ++layer) values[layer] = value(layer);
  keys.set_integers(key, values);
}

void write_rope_sections(const JsonFields& /*settings*/, const ModelConfig& config,
                         GgufMetadata& keys) {
  const auto pairs = static_cast<int32_t>(config.rope_frequencies.size());
  std::array sections = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
  if (!config.rope_axes.empty()) sections = {};
  for (const uint8_t axis : config.rope_axes) ++sections[axis];
  keys.set_integers("rope.dimension_sections", sections);
}

int read_layer_count(const GgufSettings& settings) {
  const int layers = settings.size("block_count", kMaxLayers);
  if (settings.integer("nextn_predict_layers").value_or(0) == 0) return layers;
  return layers - settings.size("nextn_predict_layers", layers - 1);
}

void read_dense_shape(const GgufSettings& settings, ModelConfig& config) {
  const GgufFile& file = settings.file;
  // The embedding may have padding rows past the last token.
  const auto* embedding = settings.tensor("token_embd.weight");
  const auto tokens = static_cast<int64_t>(file.array_size("tokenizer.ggml.tokens"));
  config.vocab_size = embedding != nullptr ? checked_size(settings.source, "the vocabulary",
                                                          embedding->rows, kMaxVocabSize)
                                           : settings.size("vocab_size", kMaxVocabSize, tokens);
  config.hidden_size = settings.size("embedding_length", kMaxHiddenSize);
  config.intermediate_size = settings.size("feed_forward_length", kMaxIntermediateSize,
                                           settings.integer("expert_feed_forward_length"));
  config.layers = read_layer_count(settings);
  config.heads = settings.size("attention.head_count", kMaxHeads);
  config.kv_heads = settings.size("attention.head_count_kv", kMaxHeads, config.heads);
  config.head_dim =
      settings.size("attention.key_length", kMaxHeadDim, config.hidden_size / config.heads);
  config.max_positions = settings.size("context_length", kMaxPositions);
  check_heads(settings.source, config);
  if (config.latent.rank == 0 &&
      settings.integer("attention.value_length").value_or(config.head_dim) != config.head_dim) {
    fail_unsupported(settings.source, "different sizes for keys and values");
  }
  // Some converters give an RMSNorm's under the other name.
  const bool is_rms = !config.layer_norm && (settings.number("attention.layer_norm_rms_epsilon") ||
                                             !settings.number("attention.layer_norm_epsilon"));
  const std::string epsilon =
      is_rms ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon";
  config.norm_epsilon = checked_epsilon(settings.source, settings.prefix + epsilon,
                                        settings.number(epsilon).value_or(0));
  config.tied_embeddings = settings.tensor("output.weight") == nullptr;
  config.qkv_bias =
      settings.has_tensor_ending(".attn_q.bias") || settings.has_tensor_ending(".attn_qkv.bias");
  config.output_bias = settings.has_tensor_ending(".attn_output.bias");
  config.mlp_bias = settings.has_tensor_ending(".ffn_up.bias");
  config.layer_specs.resize(config.layers);
}

void read_llama_shape(const GgufSettings& settings, ModelConfig& config) {
  read_dense_shape(settings, config);
  const RopeSettings rope = read_rope(settings, config);
  if (rope.dimensions != config.head_dim) {
    fail_unsupported(settings.source, "rotation of a part of each head");
  }
  apply_rope(rope, settings.source, config);
}

RopeSettings read_rope(const GgufSettings& settings, const ModelConfig& config) {
  RopeSettings rope;
  rope.dimensions = settings.size("rope.dimension_count", kMaxHeadDim, config.head_dim);
  rope.theta = settings.number("rope.freq_base").value_or(rope.theta);
  rope.divisors = read_gguf_divisors(settings, kGgufRopeDivisors, *rope.dimensions / 2);
  rope.short_divisors = read_gguf_divisors(settings, kGgufShortRopeDivisors, *rope.dimensions / 2);
  rope.long_divisors = read_gguf_divisors(settings, kGgufLongRopeDivisors, *rope.dimensions / 2);
  rope.original_max_positions =
      settings.number("rope.scaling.original_context_length").value_or(config.max_positions);
  const double magnitude = settings.number("rope.scaling.attn_factor").value_or(1);
  if (!rope.long_divisors.empty()) {
    rope.type = "longrope";
    rope.attention_factor = magnitude;
    return rope;
  }
  // A factor with no type means linear scaling, and a factor of 0 means none.
  const std::string_view type =
      settings.file.string(settings.prefix + "rope.scaling.type").value_or("linear");
  if (type == "none") return rope;
  rope.type = type;
  rope.factor = settings.number("rope.scaling.factor")
                    .value_or(settings.number("rope.scale_linear").value_or(1));
  if (rope.factor == 0) rope.factor = 1;
  if (type == "yarn") {
    read_yarn(settings, rope);
    *rope.attention_factor *= magnitude;
  } else if (magnitude != 1) {
    fail_unsupported(settings.source, "an attn_factor without YaRN or LongRoPE");
  }
  return rope;
}

void read_windows(const GgufSettings& settings, int period, ModelConfig& config) {
  if (settings.integer("attention.sliding_window").value_or(0) == 0) return;
  const int window = settings.size("attention.sliding_window", kMaxPositions);
  const std::string pattern = "attention.sliding_window_pattern";
  const bool is_listed = settings.file.array_size(settings.prefix + pattern) > 0;
  const std::vector<bool> slides = settings.layer_flags(
      pattern, is_listed ? 0 : settings.integer(pattern).value_or(period), config);
  for (int i = 0; i < config.layers; ++i) config.layer_specs[i].window = slides[i] ? window : 0;
}

void write_window(const JsonFields& /*settings*/, const ModelConfig& config, GgufMetadata& keys) {
  keys.set_integer("attention.sliding_window", config.layer(0).window);
}

void read_experts(const GgufSettings& settings, ModelConfig& config) {
  ExpertShape& experts = config.experts;
  experts.count = settings.size("expert_count", kMaxExperts);
  experts.chosen = settings.size("expert_used_count", experts.count);
  experts.intermediate_size =
      settings.size("expert_feed_forward_length", kMaxIntermediateSize, config.intermediate_size);
  experts.activation = config.activation;
  experts.gated = config.gated_mlp;
  for (LayerSpec& spec : config.layer_specs) spec.experts = true;
}

}  // namespace tokenmill
