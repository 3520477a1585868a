#include "model/decoder.h"

#include <algorithm>
#include <array>

#include "backend/accelerator.h"
#include "model/batch_parts.h"
#include "model/cache_plan.h"

namespace tokenmill {
namespace {

class Transformer final : public Decoder {
 public:
  Transformer(ModelConfig config, DecoderWeights weights, std::unique_ptr<Backend> backend,
              std::unique_ptr<TensorGroup> group)
      : config_(std::move(config)),
        weights_(std::move(weights)),
        backend_(std::move(backend)),
        group_(std::move(group)),
        plan_(plan_cache(config_, weights_.shard)) {}

  const ModelConfig& config() const override { return config_; }
  const DecoderWeights& weights() const override { return weights_; }
  Accelerator* accelerator() const override { return backend_->accelerator(); }
  size_t weight_bytes() const override { return weights_.bytes; }
  size_t kv_block_bytes() const override { return backend_->kv_block_bytes(plan_.shape); }

  size_t free_bytes() const override {
    return accelerator() != nullptr ? accelerator()->available_bytes() : available_memory_bytes();
  }

  std::optional<MemoryLevel> host_memory() const override {
    return accelerator() != nullptr ? std::nullopt : memory_level();
  }

  void release_blocks(std::span<const BlockRange> ranges) override {
    backend_->release_blocks(cache_, ranges);
  }

  CacheLayout cache_layout() const override {
    return {plan_.windows, backend_->state_blocks(plan_.shape)};
  }

  size_t workspace_bytes(const ModelLimits& limits) const override {
    size_t bytes = backend_->scratch_bytes(limits.rows);
    if (group_) bytes += group_->workspace_bytes(limits.rows);
    for (const BufferShape& shape : buffer_shapes(limits)) {
      bytes += sizeof(float) * shape.rows * shape.width;
    }
    return bytes;
  }

  void reserve(const ModelLimits& limits) override {
    backend_->reserve_scratch(limits.rows);
    for (const BufferShape& shape : buffer_shapes(limits)) {
      if (shape.width > 0) this->*shape.buffer = backend_->allocate_buffer(shape.rows, shape.width);
    }
    cache_ = backend_->allocate_kv_cache(plan_.shape, limits.kv_blocks, limits.context);
    const bool is_long =
        !config_.long_rope_frequencies.empty() && limits.context > config_.short_rope_positions;
    frequencies_ =
        backend_->load_vector(is_long ? config_.long_rope_frequencies : config_.rope_frequencies);
    local_frequencies_ = backend_->load_vector(config_.local_rope_frequencies);
    if (group_) group_->reserve(limits.rows, batch_with_room(limits, cache_layout()));
  }

  void forward(const Batch& batch) override {
    backend_->begin_step(batch);
    int rows = batch.rows();
    if (weights_.shard.is_first_stage()) embed(batch);
    compute_rotations();
    const Slice layers = weights_.shard.layers;
    for (int index = layers.first; index < layers.end(); ++index) {
      const LayerWeights& layer = weights_.layers[index - layers.first];
      // Once the last keys and values are stored, only the rows that give logits still matter.
      const bool last = index + 1 == config_.layers;
      const LinearInput input{"query, key, value", residual_, 0, rows, layer.mixer_norm};
      const auto [mixed, projection] = std::visit(
          [&](const auto& mixer) { return mix(mixer, input, index, last); }, layer.mixer);
      if (last) {
        backend_->keep_logit_rows(residual_);
        backend_->keep_logit_rows(mixed);
        rows = static_cast<int>(batch.logit_rows.size());
      }
      project_to_residual({"attention output", mixed, 0, rows}, projection, layer.mixer_post_norm);
      std::visit([&](const auto& mlp) { feed_forward(mlp, layer, rows); }, layer.mlp);
    }
  }

  std::span<float> logits(int first, int count) override {
    return backend_->read(*queue_logits(first, count), count);
  }

  bool can_queue_logits() const override { return accelerator() != nullptr; }

  std::optional<BufferId> queue_logits(int first, int count) override {
    const std::array outputs = {LinearOutput{weights_.head, logits_}};
    backend_->linear({"head", residual_, first, count, weights_.final_norm}, outputs);
    if (config_.logit_scale != 1 || config_.logit_softcap != 0) {
      backend_->scale(logits_, count, config_.logit_scale, config_.logit_softcap);
    }
    return logits_;
  }

  std::span<const float> read_residual(int rows) override {
    return backend_->read(residual_, rows);
  }

  void write_residual(std::span<const float> rows) override { backend_->write(residual_, rows); }

 private:
  struct BufferShape {
    BufferId Transformer::* buffer;
    int rows;
    int width;  ///< 0 if the model has no use for it.
  };

  /// A mixer's result, and the matrix that takes it back to the residual's width.
  struct Mixed {
    BufferId buffer;
    Linear projection;
  };

  std::vector<BufferShape> buffer_shapes(const ModelLimits& limits) const {
    const int rows = limits.rows;
    const int logit_rows = std::min(rows, can_queue_logits() ? kMaxDrawRows : kMaxLogitRows);
    const Shard& shard = weights_.shard;
    const int query_width = shard.heads.count * config_.head_dim;
    const int kv_width = shard.kv_heads.count * config_.head_dim;
    const DeltaShape& delta = plan_.shape.delta;
    const bool has_updates = !adds_directly() || config_.experts.count > 0;
    return {
        {&Transformer::residual_, rows, config_.hidden_size},
        {&Transformer::update_, rows, has_updates ? config_.hidden_size : 0},
        {&Transformer::rotations_, rows, 2 * rotated_pairs()},
        {&Transformer::local_rotations_, rows,
         2 * static_cast<int>(config_.local_rope_frequencies.size())},
        {&Transformer::queries_, rows, query_width},
        {&Transformer::keys_, rows, kv_width},
        {&Transformer::values_, rows, kv_width},
        {&Transformer::gates_, rows, config_.attention_gate ? query_width : 0},
        {&Transformer::attended_, rows, query_width},
        {&Transformer::channels_, rows, delta.channels()},
        {&Transformer::delta_gates_, rows, delta.value_heads * delta.value_dim},
        {&Transformer::strengths_, rows, delta.value_heads},
        {&Transformer::decays_, rows, delta.value_heads},
        {&Transformer::recalled_, rows, delta.value_heads * delta.value_dim},
        {&Transformer::inner_, rows, shard.inner.count},
        {&Transformer::logits_, logit_rows, shard.vocabulary.count},
    };
  }

  int rotated_pairs() const { return static_cast<int>(config_.rope_frequencies.size()); }

  /// Whether a block's last product can go straight into the residual.
  bool adds_directly() const {
    return !config_.post_norms && config_.residual_scale == 1 && !group_;
  }

  void embed(const Batch& batch) {
    if (group_) {
      group_->embed(batch, weights_.embeddings, weights_.shard.vocabulary, residual_);
    } else {
      backend_->embed(weights_.embeddings, residual_);
    }
    if (config_.embedding_scale != 1) {
      backend_->scale(residual_, batch.rows(), config_.embedding_scale, 0);
    }
    if (weights_.positions) backend_->add_positions(*weights_.positions, residual_);
  }

  void compute_rotations() {
    if (rotated_pairs() > 0) {
      backend_->compute_rotations(frequencies_, config_.rope_magnitude, rotations_);
    }
    if (!config_.local_rope_frequencies.empty()) {
      backend_->compute_rotations(local_frequencies_, 1, local_rotations_);
    }
  }

  Mixed mix(const AttentionWeights& weights, const LinearInput& input, int index,
            bool logit_rows_only) {
    const std::array outputs = {LinearOutput{weights.query, queries_},
                                LinearOutput{weights.key, keys_},
                                LinearOutput{weights.value, values_},
                                LinearOutput{weights.gate.value_or(Linear{}), gates_}};
    backend_->linear(input, std::span(outputs).first(weights.gate ? 4 : 3));
    const LayerSpec spec = config_.layer(index);
    const Attention attention{
        .cache = cache_,
        .layer = plan_.places[index].index,
        .queries = queries_,
        .keys = keys_,
        .values = values_,
        .rotations = spec.rope == LayerSpec::Rope::local ? local_rotations_ : rotations_,
        .query_norm = weights.query_norm,
        .key_norm = weights.key_norm,
        .rotated_pairs = spec.rope == LayerSpec::Rope::none ? 0 : rotated_pairs(),
        .group = plan_.places[index].group,
        .window = spec.window,
        .scale = config_.attention_scale,
        .softcap = config_.attention_softcap,
        .gates = weights.gate ? std::optional(gates_) : std::nullopt,
    };
    backend_->rotate_and_store(attention);
    backend_->attend(attention, logit_rows_only, attended_);
    return {attended_, weights.output};
  }

  Mixed mix(const DeltaWeights& weights, const LinearInput& input, int index,
            bool /*logit_rows_only*/) {
    const std::array outputs = {
        LinearOutput{weights.channels, channels_}, LinearOutput{weights.gates, delta_gates_},
        LinearOutput{weights.strengths, strengths_}, LinearOutput{weights.decays, decays_}};
    backend_->linear(input, outputs);
    backend_->delta_rule(
        {cache_, plan_.places[index].index, channels_, delta_gates_, strengths_, decays_,
         weights.decay_rates, weights.decay_biases, weights.convolution, weights.output_norm},
        recalled_);
    return {recalled_, weights.output};
  }

  void feed_forward(const MlpWeights& weights, const LayerWeights& layer, int rows) {
    const LinearInput input{"gate and up", residual_, 0, rows, layer.mlp_norm};
    if (weights.gate) {
      backend_->gated_linear(input, {*weights.gate, weights.up, config_.activation}, inner_);
    } else {
      const std::array outputs = {LinearOutput{weights.up, inner_, false, config_.activation}};
      backend_->linear(input, outputs);
    }
    project_to_residual({"down", inner_, 0, rows}, weights.down, layer.mlp_post_norm);
  }

  void feed_forward(const MixtureWeights& weights, const LayerWeights& layer, int rows) {
    backend_->mix_experts({"experts", residual_, 0, rows, layer.mlp_norm}, weights.router,
                          weights.id, update_);
    add_update(rows, layer.mlp_post_norm);
  }

  void project_to_residual(const LinearInput& input, const Linear& linear,
                           const std::optional<Norm>& post_norm) {
    const bool direct = adds_directly();
    const std::array outputs = {LinearOutput{linear, direct ? residual_ : update_, direct}};
    backend_->linear(input, outputs);
    if (!direct) add_update(input.rows, post_norm);
  }

  void add_update(int rows, const std::optional<Norm>& post_norm) {
    if (group_) group_->sum(update_, rows);
    backend_->add({"residual", update_, 0, rows, post_norm}, config_.residual_scale, residual_);
  }

  ModelConfig config_;
  DecoderWeights weights_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<TensorGroup> group_;  ///< Null if the layers are whole.
  CachePlan plan_;
  KvCacheId cache_{};
  VectorId frequencies_{};
  VectorId local_frequencies_{};
  BufferId residual_{};
  BufferId update_{};  ///< What a block adds to the residual, where it cannot add it directly.
  BufferId rotations_{};
  BufferId local_rotations_{};
  BufferId queries_{};
  BufferId keys_{};
  BufferId values_{};
  BufferId gates_{};
  BufferId attended_{};
  BufferId channels_{};
  BufferId delta_gates_{};
  BufferId strengths_{};
  BufferId decays_{};
  BufferId recalled_{};
  BufferId inner_{};
  BufferId logits_{};
};

}  // namespace

std::unique_ptr<Decoder> make_decoder(ModelConfig config, DecoderWeights weights,
                                      std::unique_ptr<Backend> backend,
                                      std::unique_ptr<TensorGroup> group) {
  return std::make_unique<Transformer>(std::move(config), std::move(weights), std::move(backend),
                                       std::move(group));
}

}  // namespace tokenmill
