#include "quantize/tensors.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "formats/half.h"
#include "formats/scaled_matrix.h"

namespace tokenmill::quantize {
namespace {

void read_values(const Tensor& tensor, int first_row, std::span<float> values) {
  dequantize_rows(tensor, first_row, static_cast<int>(values.size() / tensor.columns),
                  values.data());
  int unusable = 0;
  for (const float number : values) unusable += std::abs(number) <= kMaxHalf ? 0 : 1;
  if (unusable > 0) {
    fail("tensor '{}' holds NaN, infinity or a value beyond {}; the model is damaged", tensor.name,
         kMaxHalf);
  }
}

std::vector<float> read_vector(const Checkpoint& checkpoint, const std::string& name, int width) {
  std::vector<float> values(width);
  read_values(checkpoint.tensor(name, 1, width), 0, values);
  return values;
}

}  // namespace

MatrixSpec matrix_spec(const ModelConfig& config, Role role, int layer) {
  const auto in_layer = [&](const char* name, const char* gguf_name, int rows, int columns,
                            bool has_bias) {
    return MatrixSpec{role,
                      layer,
                      fmt::format("model.layers.{}.{}", layer, name),
                      fmt::format("blk.{}.{}", layer, gguf_name),
                      rows,
                      columns,
                      has_bias};
  };
  const int hidden = config.hidden_size;
  const int inner = config.intermediate_size;
  const int queries = config.heads * config.head_dim;
  const int keys = config.kv_heads * config.head_dim;
  switch (role) {
    case Role::query:
      return in_layer("self_attn.q_proj", "attn_q", queries, hidden, config.qkv_bias);
    case Role::key:
      return in_layer("self_attn.k_proj", "attn_k", keys, hidden, config.qkv_bias);
    case Role::value:
      return in_layer("self_attn.v_proj", "attn_v", keys, hidden, config.qkv_bias);
    case Role::attention_output:
      return in_layer("self_attn.o_proj", "attn_output", hidden, queries, config.output_bias);
    case Role::gate:
      return in_layer("mlp.gate_proj", "ffn_gate", inner, hidden, config.mlp_bias);
    case Role::up:
      return in_layer("mlp.up_proj", "ffn_up", inner, hidden, config.mlp_bias);
    case Role::down:
      return in_layer("mlp.down_proj", "ffn_down", hidden, inner, config.mlp_bias);
    case Role::embeddings:
      return {role, 0, "model.embed_tokens", "token_embd", config.vocab_size, hidden, false};
    default:
      return {role, 0, "lm_head", "output", config.vocab_size, hidden, false};
  }
}

std::vector<MatrixSpec> list_matrices(const ModelConfig& config) {
  std::vector<MatrixSpec> specs;
  specs.reserve(config.layers * kProjections + 2);
  for (int i = 0; i < config.layers * kProjections; ++i) {
    specs.push_back(matrix_spec(config, static_cast<Role>(i % kProjections), i / kProjections));
  }
  specs.push_back(matrix_spec(config, Role::embeddings));
  if (!config.tied_embeddings) specs.push_back(matrix_spec(config, Role::head));
  return specs;
}

Matrix read_rows(const Checkpoint& checkpoint, const MatrixSpec& spec, std::span<const int> rows) {
  const Tensor tensor = checkpoint.tensor(spec.name + ".weight", spec.rows, spec.columns);
  Matrix values(static_cast<int>(rows.size()), spec.columns);
  // Packed checkpoints read far faster in runs of rows.
  for (size_t first = 0, count = 0; first < rows.size(); first += count) {
    count = 1;
    while (first + count < rows.size() && rows[first + count] == rows[first + count - 1] + 1)
      ++count;
    read_values(tensor, rows[first],
                values.values().subspan(first * spec.columns, count * spec.columns));
  }
  if (tensor.file != nullptr) tensor.file->release(tensor.file->bytes());
  return values;
}

Matrix read_rows(const Checkpoint& checkpoint, const MatrixSpec& spec, int first, int count) {
  std::vector<int> rows(std::min(count, spec.rows - first));
  std::iota(rows.begin(), rows.end(), first);
  return read_rows(checkpoint, spec, rows);
}

std::vector<float> read_final_norm(const Checkpoint& checkpoint) {
  return read_vector(checkpoint, "model.norm.weight", checkpoint.config().hidden_size);
}

LayerTensors read_layer(const Checkpoint& checkpoint, int layer) {
  const ModelConfig& config = checkpoint.config();
  LayerTensors tensors;
  for (int role = 0; role < kProjections; ++role) {
    const MatrixSpec spec = matrix_spec(config, static_cast<Role>(role), layer);
    tensors.weights[role] = read_rows(checkpoint, spec, 0, spec.rows);
    if (spec.has_bias)
      tensors.biases[role] = read_vector(checkpoint, spec.name + ".bias", spec.rows);
  }
  const auto norm = [&](const char* name, int width) {
    return read_vector(checkpoint, fmt::format("model.layers.{}.{}.weight", layer, name), width);
  };
  tensors.attention_norm = norm("input_layernorm", config.hidden_size);
  tensors.mlp_norm = norm("post_attention_layernorm", config.hidden_size);
  if (config.qk_norm) {
    tensors.query_norm = norm("self_attn.q_norm", config.head_dim);
    tensors.key_norm = norm("self_attn.k_norm", config.head_dim);
  }
  return tensors;
}

}  // namespace tokenmill::quantize
