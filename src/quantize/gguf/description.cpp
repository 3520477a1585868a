#include "quantize/gguf/description.h"

#include <algorithm>

#include "base/error.h"
#include "formats/generation_config.h"
#include "formats/gguf_model.h"
#include "formats/hf_config.h"
#include "formats/quant_block.h"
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
        name.starts_with("quantize.")) {
      continue;
    }
    copy.metadata.set_stored(std::string(name), file.stored_value(name));
  }
  for (const GgufFile::TensorEntry& entry : file.tensors()) {
    if (entry.name != kGgufRopeDivisors) continue;
    copy.rope_divisors.resize(entry.columns);
    dequantize(DType::f32, file.tensor(entry).bytes, copy.rope_divisors.data());
  }
  return copy;
}

void describe_shape(const ModelConfig& config, GgufMetadata& metadata) {
  const std::string prefix = config.architecture + ".";
  metadata.set_string("general.architecture", config.architecture);
  metadata.set_string("general.type", "model");
  for (const auto& [name, size] : {std::pair{"vocab_size", config.vocab_size},
                                   {"context_length", config.max_positions},
                                   {"embedding_length", config.hidden_size},
                                   {"feed_forward_length", config.intermediate_size},
                                   {"attention.head_count", config.heads},
                                   {"attention.head_count_kv", config.kv_heads},
                                   {"attention.key_length", config.head_dim},
                                   {"attention.value_length", config.head_dim},
                                   {"rope.dimension_count", config.head_dim}}) {
    metadata.set_integer(prefix + name, size);
  }
  metadata.set_number(prefix + "attention.layer_norm_rms_epsilon", config.norm_epsilon);
  // Without even a 0, a model of Mistral's shape would be read with Mistral's window.
  if (const int window = config.layer(0).window; window != 0 || config.architecture == "llama") {
    metadata.set_integer(prefix + "attention.sliding_window", window);
  }
}

void describe_rope(const std::filesystem::path& model, const ModelConfig& config,
                   ModelDescription& description) {
  const JsonFields file = JsonFields::read(find_config_json(model));
  const RopeSettings rope = rope_from_json(file);
  const std::string prefix = config.architecture + ".rope.";
  GgufMetadata& metadata = description.metadata;
  metadata.set_number(prefix + "freq_base", rope.theta);
  if (rope.type == "default") return;
  if (rope.type == "llama3") {
    ModelConfig unscaled = config;
    apply_rope({.theta = rope.theta, .original_max_positions = 1}, file.source(), unscaled);
    for (size_t i = 0; i < config.rope_frequencies.size(); ++i) {
      description.rope_divisors.push_back(unscaled.rope_frequencies[i] /
                                          config.rope_frequencies[i]);
    }
    return;
  }
  metadata.set_string(prefix + "scaling.type", rope.type);
  metadata.set_number(prefix + "scaling.factor", rope.factor);
  metadata.set_integer(prefix + "scaling.original_context_length",
                       static_cast<uint32_t>(rope.original_max_positions));
  if (rope.type != "yarn") return;
  if (!rope.truncate) fail("{}: GGUF cannot describe YaRN without `truncate`", file.source());
  metadata.set_number(prefix + "scaling.yarn_beta_fast", rope.beta_fast);
  metadata.set_number(prefix + "scaling.yarn_beta_slow", rope.beta_slow);
  if (rope.attention_factor) {
    metadata.set_number(prefix + "scaling.attn_factor",
                        *rope.attention_factor / yarn_magnitude(rope.factor));
  }
}

void describe_sampling(const GenerationConfig& generation, GgufMetadata& metadata) {
  for (const auto& [name, number] : {std::pair{"temp", generation.temperature},
                                     {"top_p", generation.top_p},
                                     {"min_p", generation.min_p},
                                     {"penalty_repeat", generation.repetition_penalty}}) {
    if (number) metadata.set_number(std::string("general.sampling.") + name, *number);
  }
  if (generation.top_k) metadata.set_integer("general.sampling.top_k", *generation.top_k);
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

ModelDescription describe_model(const std::filesystem::path& model, const ModelConfig& config,
                                std::string_view name) {
  if (is_gguf(model)) return copy_description(model);
  ModelDescription description;
  description.metadata.set_string("general.name", name);
  describe_shape(config, description.metadata);
  describe_rope(model, config, description);
  const GenerationConfig generation = read_generation_config(model);
  const ChatSources chat = read_chat_sources(model);
  describe_sampling(generation, description.metadata);
  describe_chat_templates(chat, description.metadata);
  describe_vocabulary(model, config.vocab_size, generation.eos_tokens, chat.special_tokens,
                      description.metadata);
  return description;
}

}  // namespace tokenmill::quantize
