#include "model/families/family.h"

namespace tokenmill {
namespace {

void drop_granite_rope(ModelConfig& config) {
  for (LayerSpec& spec : config.layer_specs) spec.rope = LayerSpec::Rope::none;
}

void read_granite_json(const JsonFields& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  read_attention_bias(settings, config);
  config.mlp_bias = settings.boolean("mlp_bias").value_or(false);
  config.embedding_scale = read_factor(settings, "embedding_multiplier", 1);
  config.residual_scale = read_factor(settings, "residual_multiplier", 1);
  config.attention_scale = read_factor(settings, "attention_multiplier", 1);
  config.logit_scale = 1 / read_factor(settings, "logits_scaling", 1);
}

/// The members of the family that have neither Mamba layers nor experts.
void read_granite4_json(const JsonFields& settings, ModelConfig& config) {
  read_granite_json(settings, config);
  const std::vector<std::string> types = settings.strings("layer_types");
  bool has_mamba = types.empty();
  for (const std::string& type : types) {
    has_mamba = has_mamba || type == "mamba" || type == "linear_attention";
  }
  if (has_mamba) fail_unsupported(settings.source(), "Mamba in its layers");
  read_layer_types(settings, config, "full_attention", [](int) { return true; });
  if (settings.integer("num_local_experts").value_or(0) != 0) {
    fail_unsupported(settings.source(), "Granite's mixture of experts");
  }
  config.intermediate_size = read_size(settings, "shared_intermediate_size", kMaxIntermediateSize);
  if (settings.string("position_embedding_type") != "rope") drop_granite_rope(config);
}

void read_granite_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  if (settings.integer("expert_shared_feed_forward_length").value_or(0) != 0) {
    config.intermediate_size =
        settings.size("expert_shared_feed_forward_length", kMaxIntermediateSize);
  }
  config.embedding_scale = settings.factor("embedding_scale", 1);
  config.residual_scale = settings.factor("residual_scale", 1);
  config.attention_scale = settings.factor("attention.scale", 0);
  config.logit_scale = 1 / settings.factor("logit_scale", 1);
  // For this family the key says whether there is a RoPE.
  if (!settings.file.boolean(settings.prefix + "rope.scaling.finetuned").value_or(true)) {
    drop_granite_rope(config);
  }
}

void write_granite_gguf(const JsonFields& /*settings*/, const ModelConfig& config,
                        GgufMetadata& keys) {
  keys.set_number("embedding_scale", config.embedding_scale);
  keys.set_number("residual_scale", config.residual_scale);
  keys.set_number("attention.scale", config.attention_scale);
  keys.set_number("logit_scale", 1 / config.logit_scale);
  keys.set_boolean("rope.scaling.finetuned", config.layer(0).rope != LayerSpec::Rope::none);
}

}  // namespace

Family granite_family() {
  return {.model_types = {"granite"},
          .defaults = R"({"max_position_embeddings": 2048})",
          .read_json = read_granite_json,
          .gguf_architecture = "granite",
          .read_gguf = read_granite_gguf,
          .write_gguf = write_granite_gguf,
          .gguf = {.interleaved_rotary = true}};
}

Family granite4_family() {
  return {.model_types = {"granitemoehybrid"},
          .defaults = R"({"max_position_embeddings": 2048, "num_local_experts": 8,
                          "shared_intermediate_size": 1024})",
          .read_json = read_granite4_json,
          .safetensors = {.rules = {{"shared_mlp.input_linear", {"mlp.gate_proj", "mlp.up_proj"}},
                                    {"shared_mlp.output_linear", {"mlp.down_proj"}}}},
          .gguf_architecture = "granite"};
}

}  // namespace tokenmill
