#include "model/checkpoint/gguf_model.h"

#include <charconv>
#include <map>

#include "base/error.h"
#include "model/families/family.h"

namespace tokenmill {
namespace {

/// The type that holds the most values in the layers; the head often has a finer one.
DType main_weight_type(const GgufFile& file) {
  std::map<uint32_t, int64_t> values;
  const GgufFile::TensorEntry* leader = nullptr;
  for (const GgufFile::TensorEntry& entry : file.tensors()) {
    if (!entry.name.starts_with("blk.")) continue;
    values[entry.type] += entry.rows * entry.columns;
    if (leader == nullptr || values[entry.type] > values[leader->type]) leader = &entry;
  }
  return leader != nullptr ? leader->dtype(file.path().string()) : DType::f16;
}

const Family& family_of_gguf(const GgufFile& file, const std::string& source) {
  const auto architecture = file.string("general.architecture");
  if (!architecture) fail("{}: general.architecture is missing", source);
  const Family& family = find_gguf_family(source, *architecture);
  if (file.string("general.type") == "adapter") {
    fail("{} is an adapter, not a model; serve its base with --lora-modules NAME=PATH", source);
  }
  return family;
}

}  // namespace

int gguf_layer(std::string_view tensor) {
  int layer = 0;
  if (tensor.starts_with("blk.")) {
    std::from_chars(tensor.data() + 4, tensor.data() + tensor.size(), layer);
  }
  return layer;
}

void GgufHeaderCheck::check(const GgufFile& part, const std::string& source) {
  if (!layers_) {
    const Family& family = family_of_gguf(part, source);
    const GgufSettings settings{part, source, fmt::format("{}.", family.gguf_architecture)};
    layers_ = read_layer_count(settings);
  }
  for (const GgufFile::TensorEntry& entry : part.tensors()) {
    if (gguf_layer(entry.name) < *layers_) entry.dtype(source);
  }
}

ModelConfig config_from_gguf(const GgufFile& file) {
  const std::string source = file.path().string();
  const Family& family = family_of_gguf(file, source);
  const GgufSettings settings{file, source, fmt::format("{}.", family.gguf_architecture)};
  if (!file.boolean(settings.prefix + "attention.causal").value_or(true)) {
    fail_unsupported(source, "attention that is not causal");
  }
  if (!file.keys("prism.hadamard.").empty()) fail_unsupported(source, "Hadamard-rotated weights");

  ModelConfig config;
  config.architecture = family.model_types[0];
  family.read_gguf(settings, config);
  if (config.experts.count == 0 && settings.integer("expert_count").value_or(0) > 0) {
    fail_unsupported(source, "a mixture of experts in a dense architecture");
  }
  config.weight_type = main_weight_type(file);
  simplify_layers(config);
  return config;
}

TensorLayout gguf_layout(const ModelConfig& config) {
  TensorLayout layout = gguf_family(config).gguf;
  layout.layer_prefix = "blk.";
  const TensorRule qkv = {"attn_qkv", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}};
  layout.fall_back_on({
      {"token_embd", {"embed_tokens"}},
      {"position_embd", {"embed_positions"}},
      {"output_norm", {"norm"}},
      {"output", {"lm_head"}},
      {"attn_norm", {"input_layernorm"}},
      {"attn_q", {"self_attn.q_proj"}},
      {"attn_k", {"self_attn.k_proj"}},
      {"attn_v", {"self_attn.v_proj"}},
      qkv,
      {"attn_output", {"self_attn.o_proj"}},
      {"attn_q_norm", {"self_attn.q_norm"}},
      {"attn_k_norm", {"self_attn.k_norm"}},
      {"ffn_norm", {"post_attention_layernorm"}},
      {"ffn_gate", {"mlp.gate_proj"}},
      {"ffn_up", {"mlp.up_proj"}},
      {"ffn_down", {"mlp.down_proj"}},
      {"ffn_gate_inp", {"mlp.gate"}},
      {"ffn_gate_exps", {"mlp.experts.*.gate_proj"}},
      {"ffn_up_exps", {"mlp.experts.*.up_proj"}},
      {"ffn_down_exps", {"mlp.experts.*.down_proj"}},
      {"ffn_gate_up_exps", {"mlp.experts.*.gate_proj", "mlp.experts.*.up_proj"}},
      {"exp_probs_b.bias", {"mlp.selection_bias"}},
      {"ffn_gate_shexp", {"mlp.shared_expert.gate_proj"}},
      {"ffn_up_shexp", {"mlp.shared_expert.up_proj"}},
      {"ffn_down_shexp", {"mlp.shared_expert.down_proj"}},
      {"ffn_gate_inp_shexp", {"mlp.shared_expert_gate"}},
      // The first Mixtral files.
      {"ffn_gate.*", {"mlp.experts.*.gate_proj"}},
      {"ffn_up.*", {"mlp.experts.*.up_proj"}},
      {"ffn_down.*", {"mlp.experts.*.down_proj"}},
  });
  if (layout.fused_qkv) layout.rules.insert(layout.rules.begin(), qkv);
  return layout;
}

}  // namespace tokenmill
