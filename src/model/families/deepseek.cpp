#include <cmath>

#include "backend/backend.h"
#include "base/error.h"
#include "model/families/family.h"
#include "model/families/latent_tensors.h"
#include "model/families/sigmoid_routing.h"

// DeepSeek V3 and R1, Kimi K2 and GLM-4.7-Flash.
namespace tokenmill {
namespace {

/// `yarn_weight` is YaRN's mscale_all_dim, by which the scores grow.
void set_latent_heads(std::string_view source, const RopeSettings& rope, double yarn_weight,
                      ModelConfig& config) {
  const LatentShape& latent = config.latent;
  if (latent.rank % kHeadOutputsUnit != 0 || latent.value_dim % kHeadOutputsUnit != 0) {
    fail_unsupported(source, "a latent or values whose size is no multiple of 16");
  }
  config.kv_heads = 1;
  config.head_dim = checked_size(source, "the latent with its rotated key",
                                 latent.rank + *rope.dimensions, kMaxHeadDim);
  apply_rope(rope, source, config);
  const double growth = yarn_magnitude(rope.factor, yarn_weight);
  config.attention_scale =
      static_cast<float>(growth * growth / std::sqrt(latent.key_dim + *rope.dimensions));
}

void set_shared_experts(std::string_view source, int64_t count, ModelConfig& config) {
  if (count == 0) return;
  const int size = config.experts.intermediate_size;
  config.mixture.shared_size = size * checked_size(source, "the number of shared experts", count,
                                                   kMaxIntermediateSize / size);
}

void read_deepseek_json(const JsonFields& settings, ModelConfig& config) {
  read_dense_shape(settings, config);
  read_attention_bias(settings, config);
  config.latent = {.rank = read_size(settings, "kv_lora_rank", kMaxHeadDim),
                   .key_dim = read_size(settings, "qk_nope_head_dim", kMaxHeadDim),
                   .value_dim = read_size(settings, "v_head_dim", kMaxHeadDim),
                   .adjacent_pairs = settings.boolean("rope_interleave").value_or(true)};
  if (settings.has("q_lora_rank")) {
    config.latent.query_rank = read_size(settings, "q_lora_rank", kMaxHiddenSize);
  }
  config.head_dim = read_size(settings, "qk_rope_head_dim", kMaxHeadDim);
  const RopeSettings rope = read_rope(settings, config);
  if (rope.dimensions != config.head_dim)
    fail_unsupported(settings.source(), "a partial_rotary_factor");
  set_latent_heads(settings.source(), rope, rope.mscale_all_dim, config);
  read_sigmoid_experts(settings, config);
  set_shared_experts(settings.source(), settings.integer("n_shared_experts").value_or(0), config);
  make_first_layers_dense(settings.integer("first_k_dense_replace").value_or(0), config);
  const std::vector<std::string> types = settings.strings("mlp_layer_types");
  if (types.empty()) return;
  check_layer_count(settings.source(), "mlp_layer_types", types.size(), config);
  for (int layer = 0; layer < config.layers; ++layer) {
    config.layer_specs[layer].experts = types[layer] == "sparse";
  }
}

void read_deepseek_gguf(const GgufSettings& settings, ModelConfig& config) {
  LatentShape& latent = config.latent;
  latent.rank = settings.size("attention.kv_lora_rank", kMaxHeadDim);
  read_dense_shape(settings, config);
  config.qkv_bias = config.output_bias;
  RopeSettings rope = read_rope(settings, config);
  // Early files give a head's own sizes under the usual keys.
  const auto size_of = [&](const std::string& key) {
    return settings.size(key + "_mla", kMaxHeadDim, settings.integer(key));
  };
  latent.key_dim = checked_size(settings.source, "the part of a key that does not rotate",
                                size_of("attention.key_length") - *rope.dimensions, kMaxHeadDim);
  latent.value_dim = size_of("attention.value_length");
  if (settings.integer("attention.q_lora_rank").value_or(0) != 0) {
    latent.query_rank = settings.size("attention.q_lora_rank", kMaxHiddenSize);
  }
  if (settings.number("attention.temperature_scale").value_or(0) != 0) {
    fail_unsupported(settings.source, "queries that are scaled by their position");
  }
  // This architecture stores a tenth of the weight, and takes mscale to be the same.
  const double yarn_weight = 10 * settings.number("rope.scaling.yarn_log_multiplier").value_or(0);
  if (yarn_weight != 0) rope.attention_factor = 1;
  set_latent_heads(settings.source, rope, yarn_weight, config);
  read_sigmoid_experts(settings, false, config);
  // The first files of DeepSeek V3 and R1 leave out its groups.
  if (!settings.integer("expert_group_count") && config.experts.count == 256 &&
      config.heads == 128) {
    config.experts.groups = 8;
    config.experts.chosen_groups = 4;
  }
  set_shared_experts(settings.source, settings.integer("expert_shared_count").value_or(0), config);
  make_first_layers_dense(settings.integer("leading_dense_block_count").value_or(0), config);
  for (int layer = 0; layer < config.layers; ++layer) {
    if (settings.tensor(fmt::format("blk.{}.ffn_up.weight", layer)) == nullptr) continue;
    config.layer_specs[layer].experts = false;
  }
}

void write_deepseek_gguf(const JsonFields& settings, const ModelConfig& config,
                         GgufMetadata& keys) {
  const LatentShape& latent = config.latent;
  keys.set_integer("attention.kv_lora_rank", latent.rank);
  keys.set_integer("attention.q_lora_rank", latent.query_rank);
  keys.set_integer("attention.value_length", latent.rank);
  keys.set_integer("attention.key_length_mla", latent.key_dim + config.head_dim - latent.rank);
  keys.set_integer("attention.value_length_mla", latent.value_dim);
  write_sigmoid_experts(config, keys);
  keys.set_integer("expert_shared_count",
                   config.mixture.shared_size / config.experts.intermediate_size);
  const double yarn_weight = read_rope(settings, config).mscale_all_dim;
  if (yarn_weight == 0) return;
  keys.set_number("rope.scaling.yarn_log_multiplier", yarn_weight / 10);
  keys.set_number("rope.scaling.attn_factor", 1);
}

TensorLayout deepseek_safetensors() {
  TensorLayout layout{.rules = latent_rules("self_attn.kv_b_proj")};
  layout.fall_back_on({{"mlp.gate.e_score_correction_bias", {"mlp.selection_bias"}},
                       {"mlp.shared_experts.gate_proj", {"mlp.shared_expert.gate_proj"}},
                       {"mlp.shared_experts.up_proj", {"mlp.shared_expert.up_proj"}},
                       {"mlp.shared_experts.down_proj", {"mlp.shared_expert.down_proj"}}});
  return layout;
}

TensorLayout deepseek_gguf() {
  std::vector<TensorRule> rules = {
      {"attn_q_a", {"self_attn.q_a_proj"}},
      {"attn_q_a_norm", {"self_attn.q_a_layernorm"}},
      {"attn_q_b", {"self_attn.q_b_proj"}},
      {"attn_kv_a_mqa", {"self_attn.kv_a_proj_with_mqa"}},
      {"attn_kv_a_norm", {"self_attn.kv_a_layernorm"}},
      {"attn_k_b", {"self_attn.k_b_proj"}, TensorRule::Storage::by_head},
      {"attn_v_b", {"self_attn.v_b_proj"}, TensorRule::Storage::by_head}};
  for (TensorRule& rule : latent_rules("attn_kv_b")) rules.push_back(std::move(rule));
  return {.rules = std::move(rules)};
}

}  // namespace

Family deepseek_v3_family() {
  return {.model_types = {"deepseek_v3", "kimi_k2", "kimi_k25"},
          .defaults = R"({"max_position_embeddings": 4096, "kv_lora_rank": 512, "q_lora_rank": 1536,
                          "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128,
                          "head_dim": 64, "num_experts": 256, "num_experts_per_tok": 8,
                          "moe_intermediate_size": 2048, "n_shared_experts": 1, "n_group": 8,
                          "topk_group": 4, "routed_scaling_factor": 2.5, "first_k_dense_replace": 3})",
          .read_json = read_deepseek_json,
          .safetensors = deepseek_safetensors(),
          .gguf_architecture = "deepseek2",
          .read_gguf = read_deepseek_gguf,
          .write_gguf = write_deepseek_gguf,
          .gguf = deepseek_gguf()};
}

Family glm4_moe_lite_family() {
  return {
      .model_types = {"glm4_moe_lite"},
      .defaults = R"({"max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "kv_lora_rank": 512,
                          "q_lora_rank": 768, "qk_rope_head_dim": 64, "qk_nope_head_dim": 192,
                          "v_head_dim": 256, "head_dim": 64, "num_experts": 64,
                          "num_experts_per_tok": 4, "moe_intermediate_size": 1536,
                          "n_shared_experts": 1, "routed_scaling_factor": 1.8,
                          "first_k_dense_replace": 1})",
      .read_json = read_deepseek_json,
      .safetensors = deepseek_safetensors(),
      .gguf_architecture = "deepseek2"};
}

}  // namespace tokenmill
