#include "model/encoder/encoder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tokenmill {
namespace {

ModelConfig looking_ahead(ModelConfig config) {
  const auto rope = config.rope_frequencies.empty() ? LayerSpec::Rope::none : LayerSpec::Rope::main;
  config.layer_specs.resize(config.layers, {.rope = rope});
  for (LayerSpec& spec : config.layer_specs) {
    spec.ahead = spec.window != 0 ? spec.window - 1 : kAllAhead;
  }
  return config;
}

AttentionShape attention_shape(const ModelConfig& config) {
  return {1, config.heads, config.kv_heads, config.head_dim};
}

}  // namespace

Encoder::Encoder(ModelConfig config)
    : config_(looking_ahead(std::move(config))), shard_(whole_shard(config_)) {
  const Scope root = scope();
  residual_ = root.buffer("residual", config_.hidden_size);
  rotations_ = rotations_of(root, LayerSpec::Rope::main);
  local_rotations_ = rotations_of(root, LayerSpec::Rope::local);
  for (int layer = 0; layer < config_.layers; ++layer) {
    Scope inner = root.in("layers." + std::to_string(layer));
    inner.layer = layer;
    blocks_.push_back(make_block(inner));
  }
  if (config_.norms_last) note_last_norms();
}

void Encoder::note_last_norms() {
  for (TensorSpec& matrix : inventory_.matrices) {
    if (matrix.name.ends_with("up_proj.weight")) {
      matrix.input_norm = blocks_[matrix.layer].sublayers.front().norm->weight;
    } else if (matrix.layer > 0 && matrix.columns.divided_as == nullptr) {
      matrix.input_norm = blocks_[matrix.layer - 1].sublayers.back().norm->weight;
    }
  }
}

void Encoder::note_input_norm(const Norm& norm) {
  for (TensorSpec& matrix : inventory_.matrices) {
    if (matrix.layer == 0 && matrix.columns.divided_as == nullptr && !matrix.input_norm) {
      matrix.input_norm = norm.weight;
    }
  }
}

void Encoder::load(const FindTensor& find, const ModelOptions& options, ThreadPool& pool) {
  if (options.parallel.ranks() > 1) fail<UsageError>("an encoder cannot be cut between ranks");
  BackendOptions backend = options.backend;
  if (backend.device == Device::cuda) {
    backend.kv_type = kv_type_for(backend.kv_type, config_, Quantization::none, backend.device);
  }
  // Keys and values last for one layer, so fp16 would save no memory.
  if (backend.kv_type == KvType::automatic) backend.kv_type = KvType::f32;
  backend_ = make_backend(backend, pool);
  backend_->require_ops(attention_shape(config_), {});
  weight_bytes_ = load_inventory(
      inventory_, find, rounding_for(options.quantization, config_, backend.device), *backend_);
}

void Encoder::reserve(const Limits& limits) {
  backend_->reserve_scratch(limits.rows);
  for (const Inventory::Buffer& buffer : inventory_.buffers) {
    backend_->allocate_buffer(limits.rows, buffer.width);
  }
  cache_ = backend_->allocate_kv_cache(attention_shape(config_),
                                       blocks_for(limits.rows) + limits.sequences, limits.context);
  frequencies_ = backend_->load_vector(config_.rope_frequencies);
  local_frequencies_ = backend_->load_vector(config_.local_rope_frequencies);
}

void Encoder::begin(const PackedBatch& packed) {
  batch_ = &packed.batch();
  backend_->begin_step(*batch_);
}

void Encoder::rotate_by_position() {
  if (!config_.rope_frequencies.empty()) {
    backend_->compute_rotations(frequencies_, config_.rope_magnitude, rotations_);
  }
  if (!config_.local_rope_frequencies.empty()) {
    backend_->compute_rotations(local_frequencies_, 1, local_rotations_);
  }
}

int Encoder::run_layers(int first, int end) {
  int rows = batch_->rows();
  for (int layer = first; layer < end; ++layer) {
    bool cuts = layer + 1 == config_.layers && !batch_->logit_rows.empty();
    for (const auto& [norm, sublayer, post_norm] : blocks_[layer].sublayers) {
      const Layer::Output output = sublayer->forward(
          *backend_, {residual_, rows, config_.norms_last ? std::nullopt : norm, {cache_}, cuts});
      if (std::exchange(cuts, false)) {
        backend_->keep_logit_rows(residual_);
        backend_->keep_logit_rows(output.buffer);
        rows = static_cast<int>(batch_->logit_rows.size());
      }
      output.add_to(*backend_, rows, residual_);
      if (config_.norms_last) normalise(*norm, rows);
    }
  }
  return rows;
}

void Encoder::normalise(const Norm& norm, int rows) {
  backend_->map_rows({.input = {residual_},
                      .output = {residual_},
                      .width = config_.hidden_size,
                      .epsilon = norm.epsilon,
                      .weight = norm.weight,
                      .bias = norm.bias},
                     rows);
}

}  // namespace tokenmill
