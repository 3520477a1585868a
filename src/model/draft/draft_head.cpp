#include "model/draft/draft_head.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

namespace tokenmill {

DraftHead::DraftHead(ModelConfig config, Decoder& target, std::vector<int> tapped, OwnTables tables)
    : ResidualTap(std::move(tapped), config.hidden_size),
      config_(std::move(config)),
      shard_(whole_shard(config_)),
      plan_(plan_cache(config_, shard_)),
      target_(target),
      target_tokens_(std::move(tables.target_tokens)) {
  const Scope root = scope();
  const int width = config_.hidden_size;
  tapped_ = root.buffer("tapped", target.config().hidden_size * static_cast<int>(layers.size()));
  states_ = root.buffer("states", width);
  residual_ = root.buffer("residual", width);
  output_ = normed_ = root.buffer("normed", width);
  rotations_ = rotations_of(root, LayerSpec::Rope::main);
  for (int layer = 0; layer < config_.layers; ++layer) {
    Scope inner = root.in("layers." + std::to_string(layer));
    inner.layer = layer;
    blocks_.push_back(make_block(inner));
  }
  final_norm_ = root.norm("norm", width);
  if (tables.embeddings) {
    embeddings_ =
        root.linear("embed_tokens", config_.vocab_size, width, false, Scope::Kind::embeddings)
            .weight;
  }
  if (!tables.head) return;
  head_ = root.linear("lm_head", own_outputs(), width);
  inventory_.matrices.back().input_norm = final_norm_.weight;
}

int DraftHead::own_outputs() const {
  return has_trimmed_vocabulary() ? static_cast<int>(target_tokens_.size()) : config_.vocab_size;
}

void DraftHead::load(const FindTensor& find, const ModelOptions& options, ThreadPool& pool) {
  BackendOptions backend = options.backend;
  // It has few layers, so eight bits would save little.
  if (backend.kv_type != KvType::f32 || config_.latent.rank > 0) backend.kv_type = KvType::f16;
  backend_ = make_backend(backend, pool);
  weight_bytes_ = load_inventory(inventory_, find, options.quantization, *backend_);
  for (const auto& [held, selection_bias, scales] : inventory_.expert_sets) {
    backend_->group_experts({config_.experts, 0, held, selection_bias, scales});
  }
}

size_t DraftHead::workspace_bytes(const ModelLimits& limits) const {
  size_t values = 0;
  for (const Inventory::Buffer& buffer : inventory_.buffers) {
    values += static_cast<size_t>(limits.rows) * buffer.width;
  }
  if (head_) values += kMaxLogitRows * (target_tokens_.size() + config_.vocab_size);
  return backend_->scratch_bytes(limits.rows) + sizeof(float) * values;
}

void DraftHead::reserve(const ModelLimits& limits) {
  backend_->reserve_scratch(limits.rows);
  for (const Inventory::Buffer& buffer : inventory_.buffers) {
    backend_->allocate_buffer(limits.rows, buffer.width);
  }
  if (head_) logits_ = backend_->allocate_buffer(kMaxLogitRows, own_outputs());
  if (has_trimmed_vocabulary()) {
    spread_logits_ = backend_->allocate_buffer(kMaxLogitRows, config_.vocab_size);
  }
  cache_ = backend_->allocate_kv_cache(plan_.shape, limits.kv_blocks, limits.context);
  for (CachePlace& place : plan_.places) place.cache = cache_;
  frequencies_ = backend_->load_vector(config_.rope_frequencies);
}

void DraftHead::release_blocks(std::span<const BlockRange> ranges) {
  backend_->release_blocks(cache_, ranges);
}

// Here and below: a host's read() shows the buffer itself.
std::span<float> DraftHead::input_state(int row) {
  return backend_->read(states_, row + 1).last(row_width());
}

void DraftHead::take(int index, int first_row, std::span<const float> rows) {
  const size_t width = target_.config().hidden_size;
  const size_t stride = width * layers.size();
  const int count = static_cast<int>(rows.size() / width);
  const std::span<float> tapped = backend_->read(tapped_, first_row + count);
  for (int row = 0; row < count; ++row) {
    std::copy_n(&rows[row * width], width, &tapped[(first_row + row) * stride + index * width]);
  }
}

void DraftHead::keep(const Batch& batch) {
  states.write(batch, backend_->read(combine(batch.rows()), batch.rows()));
}

void DraftHead::begin(const Batch& batch) {
  backend_->begin_step(batch);
  if (config_.rope_frequencies.empty()) return;
  backend_->compute_rotations(frequencies_, config_.rope_magnitude, rotations_);
}

void DraftHead::embed(const Batch& batch, BufferId output) {
  if (embeddings_) return backend_->embed(*embeddings_, output);
  backend_->write(output, target_.embeddings_of(batch));
}

void DraftHead::normalise(Columns input, const Norm& norm, Columns output, int width, int rows) {
  backend_->map_rows({.input = input,
                      .output = output,
                      .width = width,
                      .epsilon = norm.epsilon,
                      .weight = norm.weight},
                     rows);
}

void DraftHead::run_layers(const Batch& batch, BufferId first_input) {
  int rows = batch.rows();
  int last_attention = config_.layers - 1;
  while (config_.layer(last_attention).mixer != TokenMixer::attention) --last_attention;
  BufferId input = first_input;
  for (int layer = 0; layer < config_.layers; ++layer) {
    bool cuts = layer == last_attention;
    for (const auto& [norm, sublayer, post_norm] : blocks_[layer].sublayers) {
      const Layer::Output output = sublayer->forward(
          *backend_, {std::exchange(input, residual_), rows, norm, plan_.places[layer], cuts});
      if (std::exchange(cuts, false)) {
        rows = static_cast<int>(batch.logit_rows.size());
        if (rows == 0) return;
        for (const BufferId id : {residual_, output.buffer}) backend_->keep_logit_rows(id);
      }
      output.add_to(*backend_, rows, residual_);
    }
  }
  normalise({residual_}, final_norm_, {normed_}, config_.hidden_size, rows);
}

std::span<float> DraftHead::hidden_rows(int first, int count) {
  return backend_->read(output_, first + count).last(count * row_width());
}

std::span<float> DraftHead::some_logits(int first, int count, std::span<const int32_t> runs) {
  if (!head_) {
    return target_.logits_of(backend_->read(normed_, first + count).last(count * row_width()),
                             runs);
  }
  if (has_trimmed_vocabulary()) runs = {};
  backend_->linear({"head", normed_, first, count},
                   std::array{LinearOutput{*head_, logits_, false, {}, runs}});
  const std::span<float> own = backend_->read(logits_, count);
  if (!has_trimmed_vocabulary()) return own;
  const std::span<float> spread = backend_->read(spread_logits_, count);
  std::ranges::fill(spread, -std::numeric_limits<float>::infinity());
  const float* next = own.data();
  for (size_t start = 0; start < spread.size(); start += config_.vocab_size) {
    for (const TokenId token : target_tokens_) spread[start + token] = *next++;
  }
  return spread;
}

}  // namespace tokenmill
