#include "quantize/gguf/description.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/damage.h"
#include "formats/generation_config.h"
#include "formats/safetensors.h"
#include "formats/tensor_views.h"
#include "model/checkpoint/gguf_model.h"
#include "model/checkpoint/hf_config.h"
#include "model/families/family.h"
#include "quantize/gguf/vocabulary.h"
#include "text/chat/sources.h"

namespace tokenmill::quantize {
namespace {

ModelDescription copy_description(const std::filesystem::path& model) {
  const GgufFile file(model, GgufFile::Parts::all);
  ModelDescription copy;
  for (const std::string_view name : file.keys()) {
    // These describe the old file, not the model.
    if (name == "general.alignment" || name.starts_with("split.") ||
        name.starts_with("quantize.") || name.ends_with(".nextn_predict_layers")) {
      continue;
    }
    copy.metadata.set_stored(std::string(name), file.stored_value(name));
  }
  for (const GgufFile::TensorEntry& entry : file.tensors()) {
    if (is_gguf_setting(entry.name)) {
      copy.rope_divisors[std::string(entry.name)] = tensor_values(file.tensor(entry));
    }
  }
  return copy;
}

void describe_shape(const ModelConfig& config, GgufMetadata& keys) {
  for (const auto& [name, size] :
       {std::pair{"vocab_size", config.vocab_size},
        {"context_length", config.max_positions},
        {"embedding_length", config.hidden_size},
        {"feed_forward_length", config.intermediate_size},
        {"attention.head_count", config.heads},
        {"attention.head_count_kv", config.kv_heads},
        {"attention.key_length", config.head_dim},
        {"attention.value_length", config.head_dim},
        {"rope.dimension_count", 2 * static_cast<int>(config.rope_frequencies.size())},
        {"expert_count", config.experts.count},
        {"expert_used_count", config.experts.chosen},
        {"expert_feed_forward_length", config.experts.intermediate_size},
        {"expert_shared_feed_forward_length", config.mixture.shared_size}}) {
    if (size != 0) keys.set_integer(name, size);
  }
  keys.set_number(
      config.layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
      config.norm_epsilon);
}

void describe_rope(const JsonFields& settings, const ModelConfig& config, GgufMetadata& keys,
                   std::map<std::string, std::vector<float>>& divisors) {
  ModelConfig unscaled = config;
  unscaled.max_positions =
      read_size(settings, "max_position_embeddings", kMaxPositions, config.max_positions);
  const RopeSettings rope = read_rope(settings, unscaled);
  keys.set_number("rope.freq_base", rope.theta);
  if (!rope.divisors.empty()) divisors[std::string(kGgufRopeDivisors)] = rope.divisors;
  if (rope.type == "default") return;
  if (rope.type == "llama3") {
    apply_rope({.theta = rope.theta, .original_max_positions = 1}, settings.source(), unscaled);
    std::ranges::transform(unscaled.rope_frequencies, config.rope_frequencies,
                           std::back_inserter(divisors[std::string(kGgufRopeDivisors)]),
                           std::divides());
    return;
  }
  keys.set_integer("rope.scaling.original_context_length",
                   static_cast<uint32_t>(rope.original_max_positions));
  if (!config.long_rope_frequencies.empty()) {
    divisors[std::string(kGgufShortRopeDivisors)] = rope.short_divisors;
    divisors[std::string(kGgufLongRopeDivisors)] = rope.long_divisors;
    keys.set_number("rope.scaling.attn_factor", config.rope_magnitude);
    return;
  }
  keys.set_string("rope.scaling.type", rope.type);
  keys.set_number("rope.scaling.factor", rope.factor);
  if (rope.type != "yarn") return;
  keys.set_number("rope.scaling.yarn_beta_fast", rope.beta_fast);
  keys.set_number("rope.scaling.yarn_beta_slow", rope.beta_slow);
  if (rope.attention_factor) {
    keys.set_number("rope.scaling.attn_factor",
                    *rope.attention_factor / yarn_magnitude(rope.factor));
  }
}

ModelDescription translate_settings(const JsonFields& settings, const ModelConfig& config) {
  const Family& family = gguf_family(config);
  ModelDescription description;
  GgufMetadata keys;
  describe_shape(config, keys);
  if (!config.rope_frequencies.empty()) {
    describe_rope(settings, config, keys, description.rope_divisors);
  }
  if (family.write_gguf != nullptr) family.write_gguf(settings, config, keys);
  for (const auto& [key, stored] : keys.entries()) {
    description.metadata.set_stored(fmt::format("{}.{}", family.gguf_architecture, key),
                                    std::as_bytes(std::span(stored)));
  }
  description.metadata.set_string("general.architecture", family.gguf_architecture);
  description.metadata.set_string("general.type", "model");
  return description;
}

ModelConfig read_back(const ModelDescription& description, const ModelConfig& config,
                      std::string_view source) {
  std::string start = gguf_header(description.metadata, description.list(file_tensors(config)));
  for (const auto& [name, values] : description.rope_divisors) {
    start += as_text(std::as_bytes(std::span(values)));
    start.resize(round_up(start.size(), kGgufAlignment));
  }
  return config_from_gguf(GgufFile(source, std::as_bytes(std::span(start))));
}

/// What `read` lacks of `wanted`; empty if they compute the same.
std::string_view lost_setting(const ModelConfig& wanted, ModelConfig read) {
  if (read.activation != wanted.activation) return "another activation than its family's";
  // Some numbers pass through the file's fp32 on the way.
  const auto is_near = [](float a, float b) { return std::abs(a - b) <= 1e-5F * b; };
  if (!is_near(read.attention_scale, wanted.attention_scale))
    return "this scale of attention scores";
  if (read.experts.normalize != wanted.experts.normalize)
    return "experts whose shares do not sum to 1";
  for (int layer = 0; layer < wanted.layers; ++layer) {
    if (read.layer(layer).window != wanted.layer(layer).window) {
      return "sliding windows on chosen layers";
    }
    if (read.layer(layer) != wanted.layer(layer)) return "this order of unlike layers";
  }
  for (const auto number : {&ModelConfig::rope_magnitude, &ModelConfig::logit_scale}) {
    if (is_near(read.*number, wanted.*number)) read.*number = wanted.*number;
  }
  if (!std::ranges::equal(read.rope_frequencies, wanted.rope_frequencies, is_near)) {
    return "this scaling of RoPE";
  }
  // These say how a model is stored, or were compared above.
  read.architecture = wanted.architecture;
  read.weight_type = wanted.weight_type;
  read.quantization = wanted.quantization;
  read.recurrent.tiled_heads = wanted.recurrent.tiled_heads;
  read.layer_specs = wanted.layer_specs;
  read.attention_scale = wanted.attention_scale;
  read.rope_frequencies = wanted.rope_frequencies;
  return read == wanted ? "" : "some of this model's settings";
}

void describe_sampling(const GenerationConfig& generation, GgufMetadata& metadata) {
  for (const auto& [name, number] : {std::pair{"temp", generation.temperature},
                                     {"top_p", generation.top_p},
                                     {"min_p", generation.min_p},
                                     {"penalty_repeat", generation.repetition_penalty}}) {
    if (number) metadata.set_number(std::string("general.sampling.") + name, *number);
  }
  if (generation.top_k) metadata.set_integer("general.sampling.top_k", *generation.top_k);
  if (!generation.suppressed_tokens.empty()) {
    metadata.set_integers("tokenizer.ggml.suppress_tokens", generation.suppressed_tokens);
  }
}

void describe_chat_templates(const ChatSources& chat, GgufMetadata& metadata) {
  std::vector<std::string> names;
  for (const auto& [name, source] : chat.templates) {
    metadata.set_string(
        name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name, source);
    if (name != "default") names.push_back(name);
  }
  if (!names.empty()) metadata.set_strings("tokenizer.chat_templates", names);
}

}  // namespace

std::vector<GgufTensor> ModelDescription::list(std::span<const FileTensor> weights) const {
  std::vector<GgufTensor> tensors;
  tensors.reserve(rope_divisors.size() + weights.size());
  for (const auto& [name, values] : rope_divisors) {
    tensors.push_back({name, DType::f32, {std::ssize(values)}});
  }
  tensors.insert(tensors.end(), weights.begin(), weights.end());
  return tensors;
}

ModelDescription describe_model(const std::filesystem::path& model, const ModelConfig& config,
                                std::string_view source) {
  ModelDescription description =
      is_gguf(model)
          ? copy_description(model)
          : translate_settings(text_settings(JsonFields::read(find_config_json(model))), config);
  description.metadata.set_integer(
      fmt::format("{}.block_count", gguf_family(config).gguf_architecture), config.layers);
  const std::string_view lost = lost_setting(config, read_back(description, config, source));
  if (lost.empty()) return description;
  fail(
      "{}: quantize does not support {}, which GGUF cannot describe; --quantization int8 or int4 "
      "quantizes any model while it loads",
      source, lost);
}

void describe_text(const std::filesystem::path& folder, int vocab_size, GgufMetadata& metadata) {
  const GenerationConfig generation = read_generation_config(folder);
  const ChatSources chat = read_chat_sources(folder);
  describe_sampling(generation, metadata);
  describe_chat_templates(chat, metadata);
  describe_vocabulary(folder, vocab_size, generation.eos_tokens, chat.special_tokens, metadata);
}

}  // namespace tokenmill::quantize
