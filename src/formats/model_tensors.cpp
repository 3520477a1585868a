#include "formats/model_tensors.h"

#include <fmt/core.h>

namespace tokenmill {
namespace {

class TensorList {
 public:
  using Kind = TensorSpec::Kind;

  explicit TensorList(const ModelConfig& config) : config_(config), hidden_(config.hidden_size) {}

  std::vector<TensorSpec> of_layer(LayerSpec spec) && {
    norm("input_layernorm", hidden_);
    if (spec.mixer == LayerSpec::Mixer::attention) {
      attention();
    } else {
      delta_rule();
    }
    norm("post_attention_layernorm", hidden_);
    if (config_.post_norms) {
      norm("pre_feedforward_layernorm", hidden_);
      norm("post_feedforward_layernorm", hidden_);
    }
    if (spec.experts) {
      matrix("mlp.gate", config_.experts.count, hidden_, false, Kind::unrounded);
      mlp("mlp.experts.*.", config_.experts.intermediate_size, Kind::expert);
    } else {
      mlp("mlp.", config_.intermediate_size, Kind::projection);
    }
    return std::move(specs_);
  }

  std::vector<TensorSpec> outside_layers() && {
    matrix("model.embed_tokens", config_.vocab_size, hidden_, false, Kind::embeddings);
    if (config_.learned_positions) {
      matrix("model.embed_positions", config_.max_positions, hidden_, false, Kind::positions);
    }
    norm("model.norm", hidden_);
    if (!config_.tied_embeddings) matrix("lm_head", config_.vocab_size, hidden_, false, Kind::head);
    return std::move(specs_);
  }

 private:
  void vector(std::string name, int64_t width) {
    specs_.push_back({std::move(name), 1, width, Kind::vector});
  }

  void norm(const std::string& module, int64_t width) {
    vector(module + ".weight", width);
    if (config_.layer_norm) vector(module + ".bias", width);
  }

  void matrix(const std::string& module, int64_t rows, int64_t columns, bool has_bias,
              Kind kind = Kind::projection) {
    specs_.push_back({module + ".weight", rows, columns, kind});
    if (has_bias) vector(module + ".bias", rows);
  }

  void attention() {
    const int queries = config_.heads * config_.head_dim;
    const int keys = config_.kv_heads * config_.head_dim;
    matrix("self_attn.q_proj", queries, hidden_, config_.qkv_bias);
    matrix("self_attn.k_proj", keys, hidden_, config_.qkv_bias);
    matrix("self_attn.v_proj", keys, hidden_, config_.qkv_bias);
    matrix("self_attn.o_proj", hidden_, queries, config_.output_bias);
    if (config_.attention_gate) matrix("self_attn.gate_proj", queries, hidden_, config_.qkv_bias);
    if (config_.qk_norm) {
      norm("self_attn.q_norm", config_.head_dim);
      norm("self_attn.k_norm", config_.head_dim);
    }
  }

  void delta_rule() {
    const DeltaShape& shape = config_.delta;
    const int values = shape.value_heads * shape.value_dim;
    matrix("linear_attn.in_proj_qkv", shape.channels(), hidden_, false);
    matrix("linear_attn.in_proj_z", values, hidden_, false);
    matrix("linear_attn.in_proj_b", shape.value_heads, hidden_, false, Kind::unrounded);
    matrix("linear_attn.in_proj_a", shape.value_heads, hidden_, false, Kind::unrounded);
    vector("linear_attn.decay_rate", shape.value_heads);
    vector("linear_attn.dt_bias", shape.value_heads);
    vector("linear_attn.conv1d.weight", shape.channels() * shape.conv_width);
    norm("linear_attn.norm", shape.value_dim);
    matrix("linear_attn.out_proj", hidden_, values, false);
  }

  void mlp(const std::string& prefix, int inner, Kind kind) {
    if (config_.gated_mlp) matrix(prefix + "gate_proj", inner, hidden_, config_.mlp_bias, kind);
    matrix(prefix + "up_proj", inner, hidden_, config_.mlp_bias, kind);
    matrix(prefix + "down_proj", hidden_, inner, config_.mlp_bias, kind);
  }

  const ModelConfig& config_;
  int64_t hidden_;
  std::vector<TensorSpec> specs_;
};

}  // namespace

std::vector<TensorSpec> layer_tensors(const ModelConfig& config, int layer) {
  return TensorList(config).of_layer(config.layer(layer));
}

std::vector<TensorSpec> model_tensors(const ModelConfig& config) {
  std::vector<TensorSpec> specs = TensorList(config).outside_layers();
  for (int layer = 0; layer < config.layers; ++layer) {
    for (TensorSpec& spec : layer_tensors(config, layer)) {
      spec.name = fmt::format("model.layers.{}.{}", layer, spec.name);
      specs.push_back(std::move(spec));
    }
  }
  return specs;
}

std::string with_expert_number(std::string_view name, int expert) {
  const size_t star = name.find('*');
  if (star == std::string_view::npos) return std::string(name);
  return fmt::format("{}{}{}", name.substr(0, star), expert, name.substr(star + 1));
}

}  // namespace tokenmill
