#include "formats/families/family.h"

namespace tokenmill {
namespace {

void read_llama_json(const JsonFields& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  read_attention_bias(settings, config);
  config.mlp_bias = settings.boolean("mlp_bias").value_or(false);
  read_layer_types(settings, config, "full_attention", [](int) { return true; });
}

/// Mistral and Mixtral too.
void read_llama_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  read_windows(settings, 0, config);
  if (settings.integer("expert_count").value_or(0) != 0) read_experts(settings, config);
}

}  // namespace

Family llama_family() {
  return {.model_types = {"llama"},
          .defaults = R"({"max_position_embeddings": 2048})",
          .read_json = read_llama_json,
          .gguf_architecture = "llama",
          .read_gguf = read_llama_gguf,
          .gguf = {.interleaved_rotary = true}};
}

}  // namespace tokenmill
