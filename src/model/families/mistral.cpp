#include <algorithm>

#include "model/families/family.h"

namespace tokenmill {
namespace {

void read_mistral_json(const JsonFields& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  read_windows(settings, config, [](int) { return true; });
}

/// Past its original context Ministral 3 scales each query by its position, which no op does.
void end_at_original_context(const RopeSettings& rope, ModelConfig& config) {
  config.max_positions =
      std::min(config.max_positions, static_cast<int>(rope.original_max_positions));
}

double query_scaling_beta(const JsonFields& settings) {
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const auto rope = settings.object(key);
    const double beta = rope ? rope->number("llama_4_scaling_beta").value_or(0) : 0;
    if (beta != 0) return beta;
  }
  return 0;
}

void read_ministral3_json(const JsonFields& settings, ModelConfig& config) {
  read_mistral_json(settings, config);
  if (query_scaling_beta(settings) != 0)
    end_at_original_context(read_rope(settings, config), config);
}

void read_ministral3_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  read_windows(settings, 0, config);
  if (settings.number("attention.temperature_scale").value_or(0) != 0) {
    end_at_original_context(read_rope(settings, config), config);
  }
}

void write_ministral3_gguf(const JsonFields& settings, const ModelConfig& config,
                           GgufMetadata& keys) {
  write_window(settings, config, keys);
  keys.set_number("attention.temperature_scale", query_scaling_beta(settings));
}

void read_mixtral_json(const JsonFields& settings, ModelConfig& config) {
  read_mistral_json(settings, config);
  read_experts(settings, config.intermediate_size, config);
}

}  // namespace

Family mistral_family() {
  return {.model_types = {"mistral", "ministral"},
          .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                          "sliding_window": 4096})",
          .read_json = read_mistral_json,
          .gguf_architecture = "llama"};
}

Family ministral3_family() {
  return {.model_types = {"ministral3"},
          .defaults = R"({"num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5,
                          "max_position_embeddings": 262144,
                          "rope_parameters": {"type": "yarn", "rope_theta": 1e6, "factor": 16,
                                              "original_max_position_embeddings": 16384,
                                              "mscale": 1, "mscale_all_dim": 1,
                                              "llama_4_scaling_beta": 0.1}})",
          .read_json = read_ministral3_json,
          .gguf_architecture = "mistral3",
          .read_gguf = read_ministral3_gguf,
          .write_gguf = write_ministral3_gguf,
          .gguf = {.interleaved_rotary = true}};
}

Family mixtral_family() {
  return {.model_types = {"mixtral"},
          .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                          "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts": 8,
                          "num_experts_per_tok": 2})",
          .read_json = read_mixtral_json,
          .safetensors = {.rules =
                              {
                                  {"block_sparse_moe.gate", {"mlp.gate"}},
                                  {"block_sparse_moe.experts.*.w1", {"mlp.experts.*.gate_proj"}},
                                  {"block_sparse_moe.experts.*.w3", {"mlp.experts.*.up_proj"}},
                                  {"block_sparse_moe.experts.*.w2", {"mlp.experts.*.down_proj"}},
                                  // As transformers 5 holds them.
                                  {"mlp.gate", {"mlp.gate"}},
                                  {"mlp.experts.gate_up_proj",
                                   {"mlp.experts.*.gate_proj", "mlp.experts.*.up_proj"}},
                                  {"mlp.experts.down_proj", {"mlp.experts.*.down_proj"}},
                              }},
          .gguf_architecture = "llama"};
}

}  // namespace tokenmill
