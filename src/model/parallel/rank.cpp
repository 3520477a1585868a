#include "model/parallel/rank.h"

#include <algorithm>
#include <cmath>

#include "model/batch_parts.h"

namespace tokenmill {
namespace {

// Roughly each kind's arithmetic over its bandwidth.
constexpr int kCpuRowsPerPass = 4;
constexpr int kGpuRowsPerPass = 128;

}  // namespace

int pipeline_parts(int rows, int stages, int rows_per_pass) {
  // A step takes (parts + stages - 1) * (rows_per_pass + rows / parts), which is least here.
  const auto best = static_cast<int>(std::sqrt((stages - 1.0) * rows / rows_per_pass));
  return std::clamp(best, 1, std::max(rows, 1));
}

Rank::Rank(const std::filesystem::path& path, const ModelOptions& options, ThreadPool& pool,
           Communicator& channel)
    : channel_(channel),
      sizes_(options.parallel),
      stage_(sizes_.stage_of(channel.placement().rank)) {
  const std::unique_ptr<Checkpoint> checkpoint = open_weights(path, options);
  for (const std::filesystem::path& file : checkpoint->files()) {
    checkpoint_bytes_ += file_size(file);
  }
  decoder_ = load_decoder(*checkpoint, path, options, pool, &channel);
  width_ = decoder_->stream_width();
}

LoadReport Rank::report() const {
  const DecoderWeights& weights = decoder_->weights();
  return {.shard = weights.shard,
          .checkpoint_bytes = checkpoint_bytes_,
          .weight_bytes = weights.bytes,
          .layer_bytes = weights.layer_bytes,
          .paged_bytes = weights.paged_bytes,
          .kv_block_bytes = decoder_->kv_block_bytes(),
          .state_blocks = decoder_->cache_layout().state_blocks};
}

size_t Rank::free_bytes() const {
  return decoder_->free_bytes() /
         (decoder_->accelerator() != nullptr ? 1 : channel_.placement().host_size);
}

std::optional<MemoryLevel> Rank::host_memory() const {
  const std::optional<MemoryLevel> level = decoder_->host_memory();
  if (!level) return std::nullopt;
  const int ranks = channel_.placement().host_size;
  return MemoryLevel{level->left / ranks, level->total / ranks};
}

size_t Rank::workspace_bytes(const ModelLimits& limits) const {
  const size_t passing = sizes_.pipeline > 1 ? 2 * sizeof(float) * limits.rows * width_ : 0;
  return decoder_->workspace_bytes(limits) + passing;
}

void Rank::reserve(const ModelLimits& limits, const CacheLayout& layout) {
  decoder_->reserve(limits);
  layout_ = layout;
  if (sizes_.pipeline == 1) return;
  part_ = batch_with_room(limits, layout);
  arriving_.reserve(limits.rows * width_);
  logit_rows_.reserve(limits.rows * width_);
}

void Rank::forward(const Batch& batch) {
  if (sizes_.pipeline == 1) return decoder_->forward(batch);
  const int64_t rows = batch.rows();
  const int parts =
      pipeline_parts(batch.rows(), sizes_.pipeline,
                     decoder_->accelerator() != nullptr ? kGpuRowsPerPass : kCpuRowsPerPass);
  logit_rows_.clear();
  for (int part = 0; part < parts; ++part) {
    const int first = next_cut(batch, static_cast<int>(rows * part / parts));
    const int end = next_cut(batch, static_cast<int>(rows * (part + 1) / parts));
    if (end > first) run_part({first, end - first}, batch);
  }
  // Without such rows, the first stage starts on the next step while the others finish this one.
  if (batch.logit_rows.empty()) return;
  logit_rows_.resize(batch.logit_rows.size() * width_);
  return_logit_rows();
}

void Rank::run_part(Slice rows, const Batch& batch) {
  cut_batch(batch, layout_, rows, part_);
  if (stage_ > 0) {
    arriving_.resize(rows.count * width_);
    channel_.receive(counterpart(stage_ - 1), as_writable_bytes(std::span(arriving_)));
    channel_.wait();
    decoder_->write_residual(arriving_);
  }
  decoder_->forward(part_);
  if (stage_ + 1 < sizes_.pipeline) {
    channel_.send(counterpart(stage_ + 1), as_bytes(decoder_->read_residual(rows.count)));
    channel_.wait();
  } else {
    const auto kept = decoder_->read_residual(static_cast<int>(part_.logit_rows.size()));
    logit_rows_.insert(logit_rows_.end(), kept.begin(), kept.end());
  }
}

void Rank::return_logit_rows() {
  const int last = sizes_.pipeline - 1;
  if (stage_ == last) channel_.send(counterpart(0), as_bytes(std::span(logit_rows_)));
  if (stage_ == 0) channel_.receive(counterpart(last), as_writable_bytes(std::span(logit_rows_)));
  channel_.wait();
  if (stage_ == 0) decoder_->write_residual(logit_rows_);
}

int Rank::counterpart(int stage) const {
  return stage * sizes_.tensor + sizes_.member_of(channel_.placement().rank);
}

}  // namespace tokenmill
