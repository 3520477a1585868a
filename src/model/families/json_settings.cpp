#include "model/families/json_settings.h"

#include <algorithm>

#include "base/error.h"
#include "formats/damage.h"

namespace tokenmill {
namespace {

std::optional<JsonFields> find_rope_fields(const JsonFields& settings) {
  auto fields = settings.object("rope_scaling");
  if (!fields || fields->empty()) fields = settings.object("rope_parameters");
  if (fields && fields->has("full_attention")) return fields->object("full_attention");
  return fields;
}

std::vector<float> read_json_divisors(const JsonFields& fields, std::string_view key) {
  std::vector<float> divisors;
  for (const double divisor : fields.numbers(key)) {
    divisors.push_back(static_cast<float>(checked_range(fields.source(), key, divisor, 1e-6, 1e6)));
  }
  return divisors;
}

}  // namespace

int read_size(const JsonFields& settings, std::string_view key, int limit,
              std::optional<int64_t> fallback) {
  return checked_size(settings.source(), key, settings.has(key) ? settings.integer(key) : fallback,
                      limit);
}

float read_factor(const JsonFields& settings, std::string_view key, float fallback) {
  const std::optional<double> factor = settings.number(key);
  return factor ? checked_factor(settings.source(), key, *factor) : fallback;
}

Activation read_activation(const JsonFields& settings, std::string_view key) {
  const std::string name = settings.string(key).value_or("silu");
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::gelu_tanh;
  if (name == "relu2") return Activation::relu_squared;
  fail_unsupported(settings.source(), "the activation " + quoted_name(name));
}

Activation read_encoder_activation(const JsonFields& settings, std::string_view key) {
  return settings.string(key) == "gelu" ? Activation::gelu : read_activation(settings, key);
}

void read_dense_shape(const JsonFields& settings, ModelConfig& config) {
  config.vocab_size = read_size(settings, "vocab_size", kMaxVocabSize);
  config.hidden_size = read_size(settings, "hidden_size", kMaxHiddenSize);
  config.intermediate_size = read_size(settings, "intermediate_size", kMaxIntermediateSize,
                                       settings.integer("moe_intermediate_size"));
  config.layers = read_size(settings, "num_hidden_layers", kMaxLayers);
  config.heads = read_size(settings, "num_attention_heads", kMaxHeads);
  config.kv_heads = read_size(settings, "num_key_value_heads", kMaxHeads, config.heads);
  config.head_dim = read_size(settings, "head_dim", kMaxHeadDim, config.hidden_size / config.heads);
  config.max_positions = read_size(settings, "max_position_embeddings", kMaxPositions, 32768);
  check_heads(settings.source(), config);
  config.norm_epsilon = checked_epsilon(settings.source(), "rms_norm_eps",
                                        settings.number("rms_norm_eps").value_or(1e-6));
  // Gemma's own key wins over the usual one, which some of its files have too.
  config.activation = read_activation(
      settings, settings.has("hidden_activation") ? "hidden_activation" : "hidden_act");
  config.layer_specs.resize(config.layers);
}

void read_llama_shape(const JsonFields& settings, ModelConfig& config) {
  read_dense_shape(settings, config);
  const RopeSettings rope = read_rope(settings, config);
  if (rope.dimensions != config.head_dim) {
    fail_unsupported(settings.source(), "a partial_rotary_factor");
  }
  apply_rope(rope, settings.source(), config);
}

void read_attention_bias(const JsonFields& settings, ModelConfig& config) {
  config.qkv_bias = config.output_bias = settings.boolean("attention_bias").value_or(false);
}

void read_rope_parameters(const JsonFields& fields, int max_positions, RopeSettings& rope) {
  rope.type = fields.string("rope_type").value_or(fields.string("type").value_or("default"));
  rope.theta = fields.number("rope_theta").value_or(rope.theta);
  if (rope.type == "default") return;
  if (rope.original_max_positions == 0 || rope.type == "linear") {
    rope.original_max_positions =
        fields.number("original_max_position_embeddings").value_or(max_positions);
  }
  if ((rope.type == "linear" || rope.type == "llama3") && !fields.has("factor")) {
    fail("{}: {} RoPE scaling needs a factor", fields.source(), rope.type);
  }
  rope.factor = fields.number("factor").value_or(max_positions / rope.original_max_positions);
  rope.low_freq_factor = fields.number("low_freq_factor").value_or(rope.low_freq_factor);
  rope.high_freq_factor = fields.number("high_freq_factor").value_or(rope.high_freq_factor);
  rope.beta_fast = fields.number("beta_fast").value_or(rope.beta_fast);
  rope.beta_slow = fields.number("beta_slow").value_or(rope.beta_slow);
  rope.truncate = fields.boolean("truncate").value_or(true);
  rope.short_divisors = read_json_divisors(fields, "short_factor");
  rope.long_divisors = read_json_divisors(fields, "long_factor");
  rope.attention_factor = fields.number("attention_factor");
  const double weight = fields.number("mscale").value_or(0);
  const double weight_all = rope.mscale_all_dim = fields.number("mscale_all_dim").value_or(0);
  if (!rope.attention_factor && weight != 0 && weight_all != 0) {
    rope.attention_factor =
        yarn_magnitude(rope.factor, weight) / yarn_magnitude(rope.factor, weight_all);
  }
}

RopeSettings read_rope(const JsonFields& settings, const ModelConfig& config) {
  RopeSettings rope;
  rope.theta = settings.number("rope_theta").value_or(rope.theta);
  rope.original_max_positions = settings.number("original_max_position_embeddings").value_or(0);
  double share = settings.number("partial_rotary_factor").value_or(1);
  if (const auto fields = find_rope_fields(settings)) {
    read_rope_parameters(*fields, config.max_positions, rope);
    share = fields->number("partial_rotary_factor").value_or(share);
  }
  if (rope.type == "default") rope.original_max_positions = config.max_positions;
  checked_range(settings.source(), "partial_rotary_factor", share, 0, 1);
  rope.dimensions = static_cast<int>(config.head_dim * share);
  if (rope.type == "proportional") {
    // The whole head's frequencies, of which the later ones are zero.
    rope.divisors.assign(*rope.dimensions / 2, 1);
    rope.divisors.resize(config.head_dim / 2, kStillDivisor);
    rope.dimensions = config.head_dim;
    rope.type = rope.factor == 1 ? "default" : "linear";
  }
  return rope;
}

std::vector<bool> read_layer_types(const JsonFields& settings, const ModelConfig& config,
                                   std::initializer_list<std::string_view> special,
                                   const std::function<bool(int layer)>& usually) {
  const std::vector<std::string> types = settings.strings("layer_types");
  const auto is_special = [&](std::string_view type) {
    return std::ranges::count(special, type) > 0;
  };
  for (const std::string& type : types) {
    if (!is_special(type) && type != "full_attention" && type != "attention") {
      fail_unsupported(settings.source(), quoted_name(type) + " layers");
    }
  }
  if (!types.empty()) check_layer_count(settings.source(), "layer_types", types.size(), config);
  std::vector<bool> chosen(config.layers);
  for (int layer = 0; layer < config.layers; ++layer) {
    chosen[layer] = types.empty() ? usually(layer) : is_special(types[layer]);
  }
  return chosen;
}

void read_windows(const JsonFields& settings, ModelConfig& config,
                  const std::function<bool(int layer)>& usually_slides) {
  const std::vector<bool> slides =
      read_layer_types(settings, config, {"sliding_attention"}, usually_slides);
  if (!settings.has("sliding_window")) return;
  for (int layer = 0; layer < config.layers; ++layer) {
    if (!slides[layer]) continue;
    config.layer_specs[layer].window = read_size(settings, "sliding_window", kMaxPositions);
  }
}

void read_experts(const JsonFields& settings, int intermediate_size, ModelConfig& config) {
  ExpertShape& experts = config.experts;
  const auto first_key = [&](std::initializer_list<const char*> keys) {
    return *std::find_if(keys.begin(), keys.end() - 1,
                         [&](const char* key) { return settings.has(key); });
  };
  experts.count = read_size(
      settings, first_key({"n_routed_experts", "num_local_experts", "num_experts"}), kMaxExperts);
  experts.chosen =
      read_size(settings, first_key({"top_k_experts", "num_experts_per_tok"}), experts.count);
  experts.intermediate_size = intermediate_size;
  experts.activation = config.activation;
  experts.gated = config.gated_mlp;
  for (LayerSpec& spec : config.layer_specs) spec.experts = true;
}

}  // namespace tokenmill
