#include "model/families/family.h"

namespace tokenmill {
namespace {

void read_smollm3_json(const JsonFields& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  read_attention_bias(settings, config);
  config.mlp_bias = settings.boolean("mlp_bias").value_or(false);
  // Despite its name, the list has a 1 for each layer with RoPE.
  const std::vector<int64_t> listed = settings.integers("no_rope_layers");
  if (!listed.empty())
    check_layer_count(settings.source(), "no_rope_layers", listed.size(), config);
  const int period = read_size(settings, "no_rope_layer_interval", kMaxLayers, 4);
  const auto lacks_rope = [&](int layer) {
    return listed.empty() ? (layer + 1) % period == 0 : listed[layer] == 0;
  };
  for (int layer = 0; layer < config.layers; ++layer) {
    if (lacks_rope(layer)) config.layer_specs[layer].rope = LayerSpec::Rope::none;
  }
  const bool may_slide = settings.boolean("use_sliding_window").value_or(false);
  read_windows(settings, config, [&](int layer) { return may_slide && lacks_rope(layer); });
}

void read_smollm3_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  const std::vector<bool> rotates = settings.layer_flags("attention.rope_pattern", 4, config);
  for (int layer = 0; layer < config.layers; ++layer) {
    if (!rotates[layer]) config.layer_specs[layer].rope = LayerSpec::Rope::none;
  }
}

}  // namespace

Family smollm3_family() {
  return {.model_types = {"smollm3"},
          .defaults = R"({"num_key_value_heads": 4, "rope_theta": 2e6,
                          "tie_word_embeddings": true})",
          .read_json = read_smollm3_json,
          .gguf_architecture = "smollm3",
          .read_gguf = read_smollm3_gguf,
          .gguf = {.interleaved_rotary = true}};
}

}  // namespace tokenmill
