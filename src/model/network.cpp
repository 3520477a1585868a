#include "model/network.h"

namespace tokenmill {
namespace {

using MakeLayer = std::unique_ptr<Layer> (*)(const Scope&);

MakeLayer mixer_of(const ModelConfig& config, const LayerSpec& spec) {
  if (spec.mixer == TokenMixer::attention) {
    return config.latent.rank > 0 ? make_latent_attention : make_attention;
  }
  if (config.recurrent.kind == RecurrentShape::Kind::delta_rule) return make_delta_rule;
  return config.recurrent.kind == RecurrentShape::Kind::mamba2 ? make_mamba
                                                               : make_short_convolution;
}

MakeLayer feed_forward_of(const ModelConfig& config, const LayerSpec& spec) {
  if (!spec.experts) return make_mlp;
  return config.mixture.beside_mlp ? make_mlp_and_experts : make_experts;
}

/// The same on every stage of a pipeline.
void declare_stream(const Scope& root, BufferId residual) {
  std::vector<BufferId>& stream = root.inventory.stream = {residual};
  if (root.config.layer_input_size > 0) stream.push_back(layer_inputs_of(root));
  if (root.config.layer(root.config.layers - 1).kv_source < 0) return;
  for (int layer = 0; layer < root.config.layers; ++layer) {
    if (!root.config.is_kv_source(layer)) continue;
    for (const BufferId id : shared_kv_of(root, layer)) stream.push_back(id);
  }
}

}  // namespace

Block make_block(const Scope& scope) {
  const ModelConfig& config = scope.config;
  const LayerSpec spec = config.layer(scope.layer);
  const auto norm = [&](const char* module) { return scope.norm(module, config.hidden_size); };
  Block block;
  const auto add = [&](const char* norm_module, MakeLayer make, const char* post_norm_module) {
    const size_t first = scope.inventory.matrices.size();
    std::optional<Norm> input_norm;
    if (config.first_norm || scope.layer > 0 || !block.sublayers.empty()) {
      input_norm = norm(block.sublayers.empty() ? "input_layernorm" : norm_module);
    }
    Sublayer& made = block.sublayers.emplace_back(Sublayer{input_norm, make(scope)});
    if (config.post_norms) made.post_norm = norm(post_norm_module);
    if (input_norm && !config.norms_last) scope.note_input_norm(first, *input_norm);
  };
  if (spec.mixer != TokenMixer::none) {
    add("input_layernorm", mixer_of(config, spec), "post_attention_layernorm");
  }
  if (spec.feed_forward) {
    // Only with norms after the layers is post_attention_layernorm what its name says.
    add(config.post_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm",
        feed_forward_of(config, spec), "post_feedforward_layernorm");
  }
  if (config.layer_input_size > 0) {
    block.sublayers.push_back({{}, make_layer_input(scope), norm("post_per_layer_input_norm")});
  }
  if (config.layer_scales) block.scale = scope.vector("layer_scale", 1);
  return block;
}

Network::Network(const ModelConfig& config, const Shard& shard) {
  const Scope root{config, shard, inventory};
  const auto table = [&](const char* module, const Axis& rows, Scope::Kind kind) {
    return root.linear(module, rows, config.hidden_size, false, kind).weight;
  };
  residual = root.buffer("residual", config.hidden_size);
  declare_stream(root, residual);
  rotations = rotations_of(root, LayerSpec::Rope::main);
  local_rotations = rotations_of(root, LayerSpec::Rope::local);
  const Axis vocabulary(config.vocab_size, shard, &Shard::vocabulary);
  if (shard.vocabulary.count > 0) {
    embeddings = table("model.embed_tokens", vocabulary, Scope::Kind::embeddings);
    if (config.learned_positions) {
      positions = table("model.embed_positions", config.max_positions, Scope::Kind::positions);
    }
    if (config.layer_input_size > 0) layer_embeddings = make_layer_embeddings(root);
  }
  for (int layer = shard.layers.first; layer < shard.layers.end(); ++layer) {
    Scope scope = root.in("model.layers." + std::to_string(layer));
    scope.layer = layer;
    blocks.push_back(make_block(scope));
  }
  if (!embeddings) return;
  final_norm = root.norm("model.norm", config.hidden_size);
  head = {config.tied_embeddings ? *embeddings : table("lm_head", vocabulary, Scope::Kind::head)};
  inventory.matrices[static_cast<int>(head.weight)].input_norm = final_norm.weight;
}

Shard with_one_expert(Shard shard) {
  shard.experts = {0, 1};
  return shard;
}

std::vector<TensorSpec> model_tensors(const ModelConfig& config) {
  return Network(config, with_one_expert(whole_shard(config))).inventory.tensors();
}

std::vector<TensorSpec> layer_tensors(const ModelConfig& config, int layer) {
  return Network(config, with_one_expert(layer_shard(config, layer))).inventory.tensors();
}

}  // namespace tokenmill
