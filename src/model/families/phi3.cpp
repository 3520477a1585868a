#include "model/families/family.h"

// Phi-3, Phi-3.5-mini, Phi-4 and Phi-4-mini.
namespace tokenmill {
namespace {

void read_phi3_json(const JsonFields& settings, ModelConfig& config) {
  read_dense_shape(settings, config);
  RopeSettings rope = read_rope(settings, config);
  // What the first releases called it.
  if (rope.type == "su" || rope.type == "yarn") rope.type = "longrope";
  apply_rope(rope, settings.source(), config);
  read_windows(settings, config, [](int) { return true; });
}

void read_phi3_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_dense_shape(settings, config);
  apply_rope(read_rope(settings, config), settings.source, config);
  read_windows(settings, 0, config);
  // The first files of Phi-3-mini-4k and Phi-3-medium-4k have no window in their metadata.
  if (!settings.integer("attention.sliding_window") && config.max_positions == 4096) {
    for (LayerSpec& spec : config.layer_specs) spec.window = 2047;
  }
}

}  // namespace

Family phi3_family() {
  return {.model_types = {"phi3"},
          .defaults = R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
                          "original_max_position_embeddings": 4096})",
          .read_json = read_phi3_json,
          .safetensors = {.rules = {{"self_attn.qkv_proj",
                                     {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
                                    {"mlp.gate_up_proj", {"mlp.gate_proj", "mlp.up_proj"}}}},
          .gguf_architecture = "phi3",
          .read_gguf = read_phi3_gguf,
          .write_gguf = write_window,
          .gguf = {.rules = {{"ffn_up", {"mlp.gate_proj", "mlp.up_proj"}}}, .fused_qkv = true}};
}

}  // namespace tokenmill
