#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "model/model.h"
#include "support/hashing_cache.h"

namespace tokenmill {

/// A model without weights, whose logits are a hash of what a row reads from the KV cache.
class FakeModel : public Model {
 public:
  static constexpr size_t kBlockBytes = 1024;

  explicit FakeModel(int vocab_size = 100, int max_positions = 1024, CacheLayout layout = {})
      : config_{.vocab_size = vocab_size, .max_positions = max_positions},
        layout_(std::move(layout)) {}

  /// Called on the engine's thread at the start of each step. It may block or throw.
  std::function<void(const Batch&)> on_step;

  /// Added to one logit of each row, for a model that is sure of itself.
  float peak = 0;

  std::string name = "fake";

  std::string identity() const override { return name; }
  std::vector<std::span<std::byte>> block_memory() const override { return {memory_}; }
  const ModelConfig& config() const override { return config_; }
  size_t weight_bytes() const override { return 0; }
  CacheLayout cache_layout() const override { return layout_; }
  bool takes_branches() const override { return layout_.state_blocks == 0; }
  size_t kv_block_bytes() const override { return kBlockBytes; }
  size_t workspace_bytes(const ModelLimits& limits) const override {
    return limits.rows * sizeof(uint64_t);
  }

  void reserve(const ModelLimits& limits) override {
    memory_ = cache_.emplace(limits.kv_blocks, layout_).memory();
    hashes_.resize(limits.rows);
    logit_rows_.reserve(limits.rows);
    logits_.resize(static_cast<size_t>(kMaxLogitRows) * config_.vocab_size);
  }

  void forward(const Batch& batch) override {
    if (on_step) on_step(batch);
    cache_->forward(batch, hashes_);
    logit_rows_ = batch.logit_rows;
  }

  void release_blocks(std::span<const BlockRange> ranges) override {
    for (const BlockRange& range : ranges) cache_->erase(range.first, range.end);
  }

  std::span<float> logits(int first, int count) override {
    const size_t size = config_.vocab_size;
    for (int i = 0; i < count; ++i) {
      fill(hashes_[logit_rows_[first + i]], std::span(logits_).subspan(i * size, size));
    }
    return std::span(logits_).first(count * size);
  }

  /// The logits that follow `tokens`, worked out without an engine.
  std::vector<float> expected_logits(std::span<const TokenId> tokens) const {
    std::vector<float> row(config_.vocab_size);
    fill(HashingCache::expected(tokens, layout_), row);
    return row;
  }

 private:
  void fill(uint64_t hash, std::span<float> row) const {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = static_cast<float>(hash_step(hash, i) >> 40) * 0x1p-21F;
    }
    row[hash % row.size()] += peak;
  }

  ModelConfig config_;
  CacheLayout layout_;
  std::optional<HashingCache> cache_;
  std::span<std::byte> memory_;
  std::vector<uint64_t> hashes_;
  std::vector<int32_t> logit_rows_;
  std::vector<float> logits_;
};

}  // namespace tokenmill
