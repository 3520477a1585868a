#include "formats/gguf_model.h"

#include <map>

#include "base/error.h"
#include "formats/families/family.h"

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
  if (leader == nullptr) return DType::f16;
  const std::optional<DType> type = dtype_from_gguf(leader->type);
  return type ? *type : file.tensor(*leader).type;  // The latter fails, naming the type.
}

}  // namespace

ModelConfig config_from_gguf(const GgufFile& file) {
  const std::string source = file.path().string();
  const auto architecture = file.string("general.architecture");
  if (!architecture) fail("{}: general.architecture is missing", source);
  const Family& family = find_gguf_family(source, *architecture);
  if (file.string("general.type") == "adapter") fail("{} is an adapter, not a model", source);
  const GgufSettings settings{file, source, fmt::format("{}.", *architecture)};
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
  TensorLayout layout = find_family("", config.architecture).gguf;
  layout.layer_prefix = "blk.";
  layout.fall_back_on({
      {"token_embd", {"embed_tokens"}},
      {"position_embd", {"embed_positions"}},
      {"output_norm", {"norm"}},
      {"output", {"lm_head"}},
      {"attn_norm", {"input_layernorm"}},
      {"attn_q", {"self_attn.q_proj"}},
      {"attn_k", {"self_attn.k_proj"}},
      {"attn_v", {"self_attn.v_proj"}},
      {"attn_qkv", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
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
      // The first Mixtral files.
      {"ffn_gate.*", {"mlp.experts.*.gate_proj"}},
      {"ffn_up.*", {"mlp.experts.*.up_proj"}},
      {"ffn_down.*", {"mlp.experts.*.down_proj"}},
  });
  return layout;
}

}  // namespace tokenmill
