#include "model/network.h"

namespace tokenmill {
namespace {

/// Notes the norm on those of matrices [first, end) that read the residual stream.
void note_input_norm(Inventory& inventory, size_t first, size_t end, const Norm& norm) {
  for (TensorSpec& matrix : std::span(inventory.matrices).subspan(first, end - first)) {
    if (matrix.columns.divided_as == nullptr && matrix.input_matrices.empty()) {
      matrix.input_norm = norm.weight;
    }
  }
}

Block make_block(const Scope& scope) {
  const ModelConfig& config = scope.config;
  const LayerSpec spec = config.layer(scope.layer);
  const auto norm = [&](const char* module) { return scope.norm(module, config.hidden_size); };
  const std::vector<TensorSpec>& matrices = scope.inventory.matrices;
  const size_t first = matrices.size();
  Block block{.mixer = {norm("input_layernorm"), spec.mixer == TokenMixer::attention
                                                     ? make_attention(scope)
                                                     : make_delta_rule(scope)}};
  const size_t middle = matrices.size();
  block.feed_forward = {norm("post_attention_layernorm"),
                        spec.experts ? make_experts(scope) : make_mlp(scope)};
  if (config.post_norms) {
    // Here post_attention_layernorm is what its name says.
    block.mixer.post_norm = block.feed_forward.norm;
    block.feed_forward.norm = norm("pre_feedforward_layernorm");
    block.feed_forward.post_norm = norm("post_feedforward_layernorm");
  }
  note_input_norm(scope.inventory, first, middle, block.mixer.norm);
  note_input_norm(scope.inventory, middle, matrices.size(), block.feed_forward.norm);
  return block;
}

}  // namespace

Network::Network(const ModelConfig& config, const Shard& shard) {
  const Scope root{config, shard, inventory};
  const auto table = [&](const char* module, const Axis& rows, Scope::Kind kind) {
    return root.linear(module, rows, config.hidden_size, false, kind).weight;
  };
  residual = root.buffer("residual", config.hidden_size);
  rotations = rotations_of(root, LayerSpec::Rope::main);
  local_rotations = rotations_of(root, LayerSpec::Rope::local);
  const Axis vocabulary(config.vocab_size, shard, &Shard::vocabulary);
  if (shard.vocabulary.count > 0) {
    embeddings = table("model.embed_tokens", vocabulary, Scope::Kind::embeddings);
    if (config.learned_positions) {
      positions = table("model.embed_positions", config.max_positions, Scope::Kind::positions);
    }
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
