#include "model/decoder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backend/accelerator.h"
#include "model/batch_parts.h"
#include "model/cache_plan.h"
#include "model/draft/residual_tap.h"
#include "model/image_rows.h"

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
  size_t paged_weight_bytes() const override { return weights_.paged_bytes; }

  size_t kv_block_bytes() const override {
    return backend_->kv_block_bytes(plan_.shape) +
           (tap_ != nullptr ? tap_->states.block_bytes() : 0);
  }

  bool takes_branches() const override {
    return accelerator() == nullptr && plan_.shape.recurrent_layers == 0;
  }

  bool takes_adapters() const override { return backend_->takes_adapters() && !group_; }

  size_t free_bytes() const override {
    if (accelerator() != nullptr) return accelerator()->available_bytes();
    // The system counts a mapped file's pages as free, but every step needs these.
    const size_t needed = weights_.paged_bytes > 0 ? weights_.bytes - weights_.paged_bytes : 0;
    return std::max(available_memory_bytes(), needed) - needed;
  }

  std::optional<MemoryLevel> host_memory() const override {
    return accelerator() != nullptr ? std::nullopt : memory_level();
  }

  void release_blocks(std::span<const BlockRange> ranges) override {
    backend_->release_blocks(cache_, ranges);
    if (tap_ != nullptr) tap_->states.release(ranges);
  }

  std::string identity() const override {
    const std::string arithmetic = backend_->arithmetic();
    if (weights_.identity.empty() || arithmetic.empty()) return {};
    return weights_.identity + ", " + arithmetic + (has_long_rope_ ? ", long RoPE" : "") +
           (tap_ != nullptr ? ", states for " + tap_->state_identity : "");
  }

  std::vector<std::span<std::byte>> block_memory() const override {
    if (tap_ != nullptr) return {backend_->block_memory(cache_), tap_->states.memory()};
    return {backend_->block_memory(cache_)};
  }

  CacheLayout cache_layout() const override {
    return {plan_.windows, backend_->state_blocks(plan_.shape)};
  }

  size_t workspace_bytes(const ModelLimits& limits) const override {
    size_t bytes = backend_->scratch_bytes(limits.rows);
    if (group_) bytes += group_->workspace_bytes(limits.rows);
    size_t row_width = adds_directly() ? 0 : config_.hidden_size;
    if (has_wide_stream()) row_width += stream_width();
    for (const Inventory::Buffer& buffer : network_.inventory.buffers) row_width += buffer.width;
    const size_t logit_row_width = weights_.shard.vocabulary.count + config_.hidden_size;
    return bytes + sizeof(float) * (limits.rows * row_width + logit_rows(limits) * logit_row_width);
  }

  void reserve(const ModelLimits& limits) override {
    backend_->reserve_scratch(limits.rows);
    logit_adapters_.reserve(limits.rows);
    for (const Inventory::Buffer& buffer : network_.inventory.buffers) {
      backend_->allocate_buffer(limits.rows, buffer.width);
    }
    if (!adds_directly()) update_ = backend_->allocate_buffer(limits.rows, config_.hidden_size);
    stream_ =
        has_wide_stream() ? backend_->allocate_buffer(limits.rows, stream_width()) : residual_;
    if (network_.embeddings) {
      logits_ = backend_->allocate_buffer(logit_rows(limits), weights_.shard.vocabulary.count);
      hidden_ = backend_->allocate_buffer(logit_rows(limits), config_.hidden_size);
    }
    cache_ = backend_->allocate_kv_cache(plan_.shape, limits.kv_blocks, limits.context);
    for (CachePlace& place : plan_.places) place.cache = cache_;
    has_long_rope_ =
        !config_.long_rope_frequencies.empty() && limits.context > config_.short_rope_positions;
    frequencies_ = backend_->load_vector(has_long_rope_ ? config_.long_rope_frequencies
                                                        : config_.rope_frequencies);
    local_frequencies_ = backend_->load_vector(config_.local_rope_frequencies);
    if (tap_ != nullptr) tap_->states.reserve(cache_layout(), limits.kv_blocks);
    if (group_) group_->reserve(limits.rows, batch_with_room(limits, cache_layout()));
  }

  void forward(const Batch& batch) override {
    backend_->begin_step(batch);
    logit_adapters_.clear();
    if (!batch.adapters.empty()) {
      for (const int row : batch.logit_rows) logit_adapters_.push_back(batch.adapters[row]);
    }
    int rows = batch.rows();
    if (network_.embeddings) embed(batch);
    compute_rotations(batch);
    int layer = weights_.shard.layers.first;
    const bool taps_last = tap_ != nullptr && tap_->layers.back() >= config_.layers;
    for (size_t index = 0; index < network_.blocks.size(); ++index) {
      const CachePlace place = plan_.places[layer];
      show_tap(layer, rows);
      // Once the last keys and values are stored, only the rows that give logits still matter.
      bool cuts = ++layer == config_.layers && !taps_last;
      for (const Sublayer& sublayer : network_.blocks[index].sublayers) {
        const Layer::Output output = sublayer.layer->forward(
            *backend_, {residual_, rows, sublayer.norm, place, cuts, group_.get()});
        if (std::exchange(cuts, false)) {
          for (const BufferId id : network_.inventory.stream) backend_->keep_logit_rows(id);
          backend_->keep_logit_rows(output.buffer);
          backend_->adapt_rows(logit_adapters_);
          rows = static_cast<int>(batch.logit_rows.size());
        }
        add_to_residual(output, rows, sublayer.post_norm);
      }
      if (config_.layer_scales) backend_->scale(residual_, rows, weights_.layer_scales[index], 0);
    }
    if (taps_last) {
      show_tap(layer, rows);
      show_tap(ResidualTap::kFinalNorm, rows);
      backend_->keep_logit_rows(residual_);
    }
    if (tap_ != nullptr) tap_->keep(batch);
  }

  std::span<float> logits(int first, int count) override { return some_logits(first, count, {}); }

  std::span<float> some_logits(int first, int count, std::span<const int32_t> runs) override {
    project_head(first, count, runs);
    return backend_->read(logits_, count);
  }

  std::span<float> hidden_rows(int first, int count) override {
    // Only add() normalises whole rows on every back end. Scaling by 0 would keep a NaN.
    const std::span<float> zeros = backend_->read(hidden_, count);
    std::ranges::fill(zeros, 0.0F);
    if (accelerator() != nullptr) backend_->write(hidden_, zeros);
    backend_->add({"final norm", residual_, first, count, network_.final_norm}, 1, hidden_);
    return backend_->read(hidden_, count);
  }

  bool can_queue_logits() const override { return accelerator() != nullptr; }

  std::optional<BufferId> queue_logits(int first, int count) override {
    project_head(first, count, {});
    return logits_;
  }

  void set_tap(ResidualTap* tap) override { tap_ = tap; }

  std::span<const float> embeddings_of(const Batch& batch) override {
    backend_->begin_step(batch);
    backend_->embed(*network_.embeddings, residual_);
    return backend_->read(residual_, batch.rows());
  }

  std::span<float> logits_of(std::span<const float> rows, std::span<const int32_t> runs) override {
    const int count = static_cast<int>(rows.size()) / config_.hidden_size;
    backend_->write(hidden_, rows);
    backend_->adapt_rows({});
    project({"draft head", hidden_, 0, count}, runs);
    return backend_->read(logits_, count);
  }

  int stream_width() const override {
    int width = 0;
    for (const BufferId id : network_.inventory.stream) width += network_.inventory.width(id);
    return width;
  }

  std::span<const float> read_residual(int rows) override {
    move_stream(rows, true);
    return backend_->read(stream_, rows);
  }

  void write_residual(std::span<const float> rows) override {
    backend_->write(stream_, rows);
    move_stream(static_cast<int>(rows.size() / stream_width()), false);
  }

 private:
  int logit_rows(const ModelLimits& limits) const {
    return std::min(limits.rows, can_queue_logits() ? kMaxDrawRows : kMaxLogitRows);
  }

  void project_head(int first, int count, std::span<const int32_t> runs) {
    const std::span adapters(logit_adapters_);
    backend_->adapt_rows(adapters.empty() ? adapters : adapters.subspan(first, count));
    project({"head", residual_, first, count, network_.final_norm}, runs);
  }

  void project(const LinearInput& input, std::span<const int32_t> runs) {
    backend_->linear(input, std::array{LinearOutput{network_.head, logits_, false, {}, runs}});
    if (config_.logit_scale != 1 || config_.logit_softcap != 0) {
      backend_->scale(logits_, input.rows, config_.logit_scale, config_.logit_softcap);
    }
  }

  /// Shows the tap the residual as it enters `layer`, if it asks for that.
  void show_tap(int layer, int rows) {
    for (int index = 0; tap_ != nullptr && index < std::ssize(tap_->layers); ++index) {
      if (tap_->layers[index] != layer) continue;
      if (layer != ResidualTap::kFinalNorm) {
        tap_->take(index, 0, backend_->read(residual_, rows));
        continue;
      }
      for (int first = 0; first < rows; first += kMaxLogitRows) {
        tap_->take(index, first, hidden_rows(first, std::min(kMaxLogitRows, rows - first)));
      }
    }
  }

  /// Whether a block's last product can go straight into the residual.
  bool adds_directly() const {
    return !config_.post_norms && config_.residual_scale == 1 && !group_;
  }

  bool has_wide_stream() const { return network_.inventory.stream.size() > 1; }

  /// Copies the stream's buffers to their columns of `stream_`, or back.
  void move_stream(int rows, bool packs) {
    if (!has_wide_stream()) return;
    int first = 0;
    for (const BufferId id : network_.inventory.stream) {
      const int width = network_.inventory.width(id);
      const Columns own = {id};
      const Columns packed = {stream_, first};
      backend_->map_rows({packs ? own : packed, packs ? packed : own, width}, rows);
      first += width;
    }
  }

  void embed(const Batch& batch) {
    if (group_) {
      group_->embed(batch, *network_.embeddings, weights_.shard.vocabulary, residual_);
    } else {
      backend_->embed(*network_.embeddings, residual_);
    }
    if (config_.embedding_scale != 1) {
      backend_->scale(residual_, batch.rows(), config_.embedding_scale, 0);
    }
    if (!batch.given_rows.empty()) {
      // Only a host's back end is given rows, and its read() shows the buffer itself.
      if (!group_ || group_->is_first()) {
        place_given_rows(batch, backend_->read(residual_, batch.rows()));
      }
      if (group_) group_->copy_from_first(residual_, batch.rows());
    }
    if (network_.positions) backend_->add_positions(*network_.positions, residual_);
    if (network_.layer_embeddings) {
      network_.layer_embeddings->forward(*backend_, {residual_, batch.rows()});
    }
  }

  void compute_rotations(const Batch& batch) {
    if (!config_.rope_frequencies.empty()) {
      backend_->compute_rotations(frequencies_, config_.rope_magnitude, network_.rotations);
    }
    if (!batch.rotary_positions.empty()) {
      apply_rotary_positions(batch, config_, backend_->read(network_.rotations, batch.rows()));
    }
    if (!config_.local_rope_frequencies.empty()) {
      backend_->compute_rotations(local_frequencies_, 1, network_.local_rotations);
    }
  }

  void add_to_residual(const Layer::Output& output, int rows,
                       const std::optional<Norm>& post_norm) {
    BufferId update = output.buffer;
    if (output.projection) {
      const bool direct = adds_directly();
      update = direct ? residual_ : update_;
      output.project(*backend_, rows, update, direct);
      if (direct) return;
    }
    if (group_ && !output.is_whole) group_->sum(update, rows);
    backend_->add({"residual", update, 0, rows, post_norm}, config_.residual_scale, residual_);
  }

  ModelConfig config_;
  DecoderWeights weights_;
  const Network& network_ = weights_.network;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<TensorGroup> group_;  ///< Null if the layers are whole.
  ResidualTap* tap_ = nullptr;
  std::vector<const Adapter*> logit_adapters_;  ///< Of the last batch's logit rows, if it had any.
  CachePlan plan_;
  KvCacheId cache_{};
  bool has_long_rope_ = false;
  VectorId frequencies_{};
  VectorId local_frequencies_{};
  BufferId residual_ = network_.residual;
  BufferId update_{};  ///< What a block adds to the residual, where it cannot add it directly.
  BufferId stream_{};  ///< The stream's buffers side by side.
  BufferId logits_{};
  BufferId hidden_{};
};

}  // namespace

std::unique_ptr<Decoder> make_decoder(ModelConfig config, DecoderWeights weights,
                                      std::unique_ptr<Backend> backend,
                                      std::unique_ptr<TensorGroup> group) {
  return std::make_unique<Transformer>(std::move(config), std::move(weights), std::move(backend),
                                       std::move(group));
}

}  // namespace tokenmill
