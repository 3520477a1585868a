#include "model/vision/vision_block.h"

#include <array>
#include <cmath>
#include <numbers>

#include "formats/tensor_views.h"
#include "model/vision/vision_family.h"

namespace tokenmill {
namespace {

std::optional<std::pair<float, float>> read_bounds(const VisionWeights& weights,
                                                   const std::string& name) {
  if (!weights.find(name + "_min")) return std::nullopt;
  const auto bound = [&](const char* end) {
    return tensor_values(weights.get(name + end, 1, 1))[0];
  };
  return std::pair(bound("_min"), bound("_max"));
}

void clip_rows(Backend& backend, BufferId buffer, int width, int rows,
               const std::optional<std::pair<float, float>>& bounds) {
  if (!bounds) return;
  backend.map_rows({.input = {buffer},
                    .output = {buffer},
                    .width = width,
                    .mode = RowMap::Mode::clamp,
                    .bounds = *bounds},
                   rows);
}

/// The form with tanh, as one sigmoid.
float tanh_gelu(float x) {
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return x / (1 + std::exp(-kSlope * (x + 0.044715F * x * x * x)));
}

}  // namespace

VisionBuffers::VisionBuffers(const Scope& scope) {
  const ModelConfig& config = scope.config;
  residual = scope.buffer("residual", config.hidden_size);
  rotations = scope.buffer("rotations", 4 * static_cast<int>(config.rope_frequencies.size()));
  queries = scope.buffer("queries", config.heads * config.head_dim);
  keys = scope.buffer("keys", config.kv_heads * config.head_dim);
  values = scope.buffer("values", config.kv_heads * config.head_dim);
  attended = scope.buffer("attended", config.heads * config.head_dim);
  inner = scope.buffer("inner", config.intermediate_size);
  clipped = scope.buffer("clipped", config.hidden_size);
  gates = scope.buffer("gates", config.intermediate_size);
  update = scope.buffer("update", config.hidden_size);
}

VisionBlock::VisionBlock(const Scope& scope, const VisionWeights& weights)
    : config_(scope.config),
      buffers_(scope),
      attention_norm_(scope.norm("ln1", config_.hidden_size)),
      mlp_norm_(scope.norm("ln2", config_.hidden_size)) {
  const auto declare = [&](const char* module, int outputs, int inputs, bool has_bias,
                           std::optional<VectorId> input_norm = {}) {
    const Linear linear = scope.linear(module, outputs, inputs, has_bias);
    scope.inventory.matrices.back().input_norm = input_norm;
    return Projection{linear, inputs, outputs,
                      read_bounds(weights, scope.prefix + module + ".input"),
                      read_bounds(weights, scope.prefix + module + ".output")};
  };
  const int width = config_.hidden_size;
  const int queries = config_.heads * config_.head_dim;
  const int keys = config_.kv_heads * config_.head_dim;
  const int inner = config_.intermediate_size;
  query_ = declare("attn_q", queries, width, config_.qkv_bias, attention_norm_.weight);
  key_ = declare("attn_k", keys, width, config_.qkv_bias, attention_norm_.weight);
  value_ = declare("attn_v", keys, width, config_.qkv_bias, attention_norm_.weight);
  output_ = declare("attn_out", width, queries, config_.output_bias);
  if (config_.gated_mlp) gate_ = declare("ffn_gate", inner, width, false, mlp_norm_.weight);
  up_ = declare("ffn_up", inner, width, config_.mlp_bias, mlp_norm_.weight);
  down_ = declare("ffn_down", width, inner, config_.mlp_bias);
  std::vector<MatrixId>& before_down = scope.inventory.matrices.back().input_matrices;
  before_down.push_back(up_.linear.weight);
  if (config_.gated_mlp) before_down.push_back(gate_.linear.weight);
  if (config_.qk_norm) {
    query_norm_ = scope.norm("attn_q_norm", config_.head_dim);
    key_norm_ = scope.norm("attn_k_norm", config_.head_dim);
  }
  if (config_.post_norms) {
    attention_post_norm_ = scope.norm("attn_post_norm", width);
    mlp_post_norm_ = scope.norm("ffn_post_norm", width);
  }
  attention_ = {.queries = buffers_.queries,
                .keys = buffers_.keys,
                .values = buffers_.values,
                .rotations = buffers_.rotations,
                .rotated_pairs = 2 * static_cast<int>(config_.rope_frequencies.size()),
                .scale = config_.attention_scale,
                .ahead = kAllAhead};
}

void VisionBlock::multiply(Backend& backend, LinearInput input, const Projection& projection,
                           BufferId output, Activation activation) const {
  if (projection.input_bounds && input.norm) {
    normalise_rows(backend, *input.norm, projection.inputs, input.buffer, buffers_.clipped,
                   input.rows);
    input = {input.label, buffers_.clipped, 0, input.rows};
  }
  clip_rows(backend, input.buffer, projection.inputs, input.rows, projection.input_bounds);
  backend.linear(input, std::array{LinearOutput{projection.linear, output, false, activation}});
  clip_rows(backend, output, projection.outputs, input.rows, projection.output_bounds);
}

void VisionBlock::add_to_residual(Backend& backend, const LinearInput& input,
                                  const Projection& projection,
                                  const std::optional<Norm>& post_norm) const {
  if (!post_norm && !projection.clips()) {
    backend.linear(input, std::array{LinearOutput{projection.linear, buffers_.residual, true}});
    return;
  }
  multiply(backend, input, projection, buffers_.update);
  backend.add({"residual", buffers_.update, 0, input.rows, post_norm}, 1, buffers_.residual);
}

void VisionBlock::make_keys_and_values(Backend& backend, int rows) const {
  const LinearInput input = {"key, value", buffers_.residual, 0, rows, attention_norm_};
  if (key_.clips() || value_.clips()) {
    multiply(backend, input, key_, buffers_.keys);
    multiply(backend, input, value_, buffers_.values);
  } else {
    backend.linear(input, std::array{LinearOutput{key_.linear, buffers_.keys},
                                     LinearOutput{value_.linear, buffers_.values}});
  }
  if (!config_.value_norm) return;
  const Columns heads = {buffers_.values, 0, config_.head_dim};
  backend.map_rows({.input = heads,
                    .output = heads,
                    .width = config_.head_dim,
                    .runs = config_.kv_heads,
                    .epsilon = config_.norm_epsilon},
                   rows);
}

void VisionBlock::store(Backend& backend, KvCacheId cache) const {
  Attention op = attention_;
  op.cache = cache;
  op.key_norm = key_norm_;
  backend.rotate_and_store(op);
}

void VisionBlock::widen(Backend& backend, ThreadPool& pool, int rows) const {
  const LinearInput input = {"gate and up", buffers_.residual, 0, rows, mlp_norm_};
  if (!config_.gated_mlp) {
    multiply(backend, input, up_, buffers_.inner, config_.activation);
    return;
  }
  if (!gate_.clips() && !up_.clips()) {
    backend.gated_linear(input, {gate_.linear, up_.linear, config_.activation}, buffers_.inner);
    return;
  }
  // The gates are clipped before their activation, so no product can apply it.
  multiply(backend, input, gate_, buffers_.gates);
  const std::span<float> gates = backend.read(buffers_.gates, rows);
  const size_t width = up_.outputs;
  pool.run(rows, [&](int row, int /*worker*/) {
    for (float& gate : gates.subspan(row * width, width)) gate = tanh_gelu(gate);
  });
  backend.write(buffers_.inner, gates);
  multiply(backend, input, up_, buffers_.gates);
  backend.map_rows({{buffers_.gates}, {buffers_.inner}, up_.outputs, 1, RowMap::Mode::multiply},
                   rows);
}

void VisionBlock::finish(Backend& backend, ThreadPool& pool, KvCacheId cache, int rows) const {
  multiply(backend, {"query", buffers_.residual, 0, rows, attention_norm_}, query_,
           buffers_.queries);
  Attention op = attention_;
  op.cache = cache;
  op.query_norm = query_norm_;
  op.stores = false;
  backend.rotate_and_store(op);
  backend.attend(op, false, buffers_.attended);
  add_to_residual(backend, {"attention output", buffers_.attended, 0, rows}, output_,
                  attention_post_norm_);
  widen(backend, pool, rows);
  add_to_residual(backend, {"down", buffers_.inner, 0, rows}, down_, mlp_post_norm_);
}

}  // namespace tokenmill
