#include "model/decoder.h"

#include <algorithm>
#include <array>

#include "model/cache_plan.h"

namespace tokenmill {
namespace {

class LocalDecoder : public Model {
 public:
  LocalDecoder(ModelConfig config, DecoderWeights weights, std::unique_ptr<Backend> backend)
      : config_(std::move(config)),
        weights_(std::move(weights)),
        backend_(std::move(backend)),
        plan_(plan_cache(config_)) {}

  const ModelConfig& config() const override { return config_; }
  size_t weight_bytes() const override { return weights_.bytes; }
  size_t kv_block_bytes() const override { return backend_->kv_block_bytes(plan_.shape); }

  CacheLayout cache_layout() const override {
    return {plan_.windows, backend_->state_blocks(plan_.shape)};
  }

  size_t workspace_bytes(const ModelLimits& limits) const override {
    size_t bytes = backend_->scratch_bytes(limits.rows);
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
  }

  void forward(const Batch& batch) override {
    backend_->begin_step(batch);
    int rows = batch.rows();
    embed(rows);
    compute_rotations();
    for (int index = 0; index < config_.layers; ++index) {
      const LayerWeights& layer = weights_.layers[index];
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
    const std::array outputs = {LinearOutput{weights_.head, logits_}};
    backend_->linear({"head", residual_, first, count, weights_.final_norm}, outputs);
    if (config_.logit_scale != 1 || config_.logit_softcap != 0) {
      backend_->scale(logits_, count, config_.logit_scale, config_.logit_softcap);
    }
    return backend_->read(logits_, count);
  }

 private:
  struct BufferShape {
    BufferId LocalDecoder::* buffer;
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
    const int query_width = config_.heads * config_.head_dim;
    const int kv_width = config_.kv_heads * config_.head_dim;
    const DeltaShape& delta = config_.delta;
    const bool has_updates =
        config_.post_norms || config_.residual_scale != 1 || config_.experts.count > 0;
    return {
        {&LocalDecoder::residual_, rows, config_.hidden_size},
        {&LocalDecoder::update_, rows, has_updates ? config_.hidden_size : 0},
        {&LocalDecoder::rotations_, rows, 2 * rotated_pairs()},
        {&LocalDecoder::local_rotations_, rows,
         2 * static_cast<int>(config_.local_rope_frequencies.size())},
        {&LocalDecoder::queries_, rows, query_width},
        {&LocalDecoder::keys_, rows, kv_width},
        {&LocalDecoder::values_, rows, kv_width},
        {&LocalDecoder::gates_, rows, config_.attention_gate ? query_width : 0},
        {&LocalDecoder::attended_, rows, query_width},
        {&LocalDecoder::channels_, rows, delta.channels()},
        {&LocalDecoder::delta_gates_, rows, delta.value_heads * delta.value_dim},
        {&LocalDecoder::strengths_, rows, delta.value_heads},
        {&LocalDecoder::decays_, rows, delta.value_heads},
        {&LocalDecoder::recalled_, rows, delta.value_heads * delta.value_dim},
        {&LocalDecoder::inner_, rows, config_.intermediate_size},
        {&LocalDecoder::logits_, std::min(rows, kMaxLogitRows), config_.vocab_size},
    };
  }

  int rotated_pairs() const { return static_cast<int>(config_.rope_frequencies.size()); }

  void embed(int rows) {
    backend_->embed(weights_.embeddings, residual_);
    if (config_.embedding_scale != 1) backend_->scale(residual_, rows, config_.embedding_scale, 0);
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
    const bool direct = !post_norm && config_.residual_scale == 1;
    const std::array outputs = {LinearOutput{linear, direct ? residual_ : update_, direct}};
    backend_->linear(input, outputs);
    if (!direct) add_update(input.rows, post_norm);
  }

  void add_update(int rows, const std::optional<Norm>& post_norm) {
    backend_->add({"residual", update_, 0, rows, post_norm}, config_.residual_scale, residual_);
  }

  ModelConfig config_;
  DecoderWeights weights_;
  std::unique_ptr<Backend> backend_;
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

std::unique_ptr<Model> make_decoder(ModelConfig config, DecoderWeights weights,
                                    std::unique_ptr<Backend> backend) {
  return std::make_unique<LocalDecoder>(std::move(config), std::move(weights), std::move(backend));
}

}  // namespace tokenmill
