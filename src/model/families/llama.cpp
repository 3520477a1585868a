#include "model/families/family.h"

namespace tokenmill {
namespace {

void read_llama_json(const JsonFields& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  read_attention_bias(settings, config);
  config.mlp_bias = settings.boolean("mlp_bias").value_or(false);
  read_layer_types(settings, config, {"full_attention"}, [](int) { return true; });
}

/// Mistral 7B v0.1 and its fine-tunes. Later versions and Llama 3 8B have another RoPE base, and
/// those that scale RoPE widened the window too.
bool is_first_mistral(const GgufSettings& settings, const ModelConfig& config) {
  const RopeSettings rope = read_rope(settings, config);
  return config.hidden_size == 4096 && config.intermediate_size == 14336 && config.kv_heads == 8 &&
         config.experts.count == 0 && rope.theta == 10000 && rope.factor == 1;
}

/// Mistral and Mixtral too.
void read_llama_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  read_windows(settings, 0, config);
  if (settings.integer("expert_count").value_or(0) != 0) read_experts(settings, config);
  // llama.cpp's converter leaves out the window.
  if (!settings.integer("attention.sliding_window") && is_first_mistral(settings, config)) {
    for (LayerSpec& spec : config.layer_specs) spec.window = 4096;
  }
}

}  // namespace

Family llama_family() {
  return {.model_types = {"llama"},
          .defaults = R"({"max_position_embeddings": 2048})",
          .read_json = read_llama_json,
          .gguf_architecture = "llama",
          .read_gguf = read_llama_gguf,
          .write_gguf = write_window,
          .gguf = {.interleaved_rotary = true}};
}

}  // namespace tokenmill
