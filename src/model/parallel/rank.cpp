#include "model/parallel/rank.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/accelerator.h"
#include "backend/collectives.h"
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
  // As they are gathered, side by side, and edited for a draw.
  const size_t logit_rows = gathers_logits() ? 3 * std::min(limits.rows, kMaxDrawRows) : 0;
  return decoder_->workspace_bytes(limits) + passing +
         sizeof(float) * logit_rows * decoder_->config().vocab_size;
}

bool Rank::gathers_logits() const {
  return decoder_->accelerator() != nullptr && stage_ == 0 && sizes_.tensor > 1;
}

void Rank::reserve(const ModelLimits& limits, const CacheLayout& layout, std::vector<int> slices) {
  decoder_->reserve(limits);
  layout_ = layout;
  slices_ = std::move(slices);
  if (gathers_logits()) {
    Accelerator& device = *decoder_->accelerator();
    const int rows = std::min(limits.rows, kMaxDrawRows);
    device.collectives().make_room(static_cast<size_t>(rows) * std::ranges::max(slices_));
    if (channel_.placement().rank == 0) {
      whole_logits_ = device.allocate_logits(rows, decoder_->config().vocab_size);
    }
  }
  if (sizes_.pipeline == 1) return;
  part_ = batch_with_room(limits, layout);
  arriving_.reserve(limits.rows * width_);
  logit_rows_.reserve(limits.rows * width_);
}

void Rank::forward(const Batch& batch) {
  if (sizes_.pipeline == 1) {
    decoder_->forward(batch);
    if (decoder_->accelerator() != nullptr) decoder_->accelerator()->submit();
    return;
  }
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

std::optional<BufferId> Rank::queue_logits(int first, int count) {
  const std::optional<BufferId> slice = decoder_->queue_logits(first, count);
  if (!gathers_logits()) return slice;
  Accelerator& device = *decoder_->accelerator();
  device.collectives().concatenate(device.address(*slice), count, slices_,
                                   whole_logits_ ? device.address(*whole_logits_) : nullptr);
  device.submit();
  return whole_logits_;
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
