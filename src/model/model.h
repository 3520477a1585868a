#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/batch.h"
#include "base/block_range.h"
#include "base/machine.h"
#include "model/config.h"

namespace tokenmill {

class Accelerator;
enum class BufferId : int32_t;

/// The largest batches a model will see.
struct ModelLimits {
  int rows;
  int sequences;
  int context;
  int kv_blocks;
};

/// The most rows that one call of Model::logits() or hidden_rows() returns.
inline constexpr int kMaxLogitRows = 64;

/// A loaded model. One thread at a time may use it.
class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelConfig& config() const = 0;
  virtual size_t weight_bytes() const = 0;
  /// The part of them that stays on disk until it is used.
  virtual size_t paged_weight_bytes() const { return 0; }

  virtual CacheLayout cache_layout() const { return {}; }

  /// The memory that is left for reserve(), where the model lives.
  virtual size_t free_bytes() const { return available_memory_bytes(); }

  /// The memory that KV blocks take from as they are touched, as it stands now. Empty if reserve()
  /// takes it all at once, as on a GPU. Allocates nothing.
  virtual std::optional<MemoryLevel> host_memory() const { return std::nullopt; }

  /// The memory behind one BlockId.
  virtual size_t kv_block_bytes() const = 0;

  /// The memory that reserve() takes besides the KV blocks.
  virtual size_t workspace_bytes(const ModelLimits& limits) const = 0;

  /// Sets aside all the memory that steps need. Pages are touched only as they are used, so low
  /// block ids should be reused first. Call it once, before forward().
  virtual void reserve(const ModelLimits& limits) = 0;

  /// Gives these blocks' memory back until they are next written. Allocates nothing.
  virtual void release_blocks(std::span<const BlockRange> /*ranges*/) {}

  /// After reserve(): names everything but the build that decides what forward() writes to a block.
  /// Empty unless ModelOptions::identify asked for it and the blocks can be kept.
  virtual std::string identity() const { return {}; }

  /// After reserve(), for a model with an identity: each rank's part of the blocks, back to back.
  /// After synchronize(), any thread may use the bytes of a block that no step writes.
  virtual std::vector<std::span<std::byte>> block_memory() const { return {}; }

  /// Waits until every rank has finished the steps so far. Allocates nothing.
  virtual void synchronize() {}

  /// Whether a batch may have Batch::trunks.
  virtual bool takes_branches() const { return false; }

  /// Whether a batch may have Batch::adapters.
  virtual bool takes_adapters() const { return false; }

  /// Runs the layers and writes the batch's keys and values. Allocates nothing.
  virtual void forward(const Batch& batch) = 0;

  /// The logits of entries [first, first + count) of the last batch's `logit_rows`, vocab_size
  /// each. The caller may change them; they last until the next call. Allocates nothing.
  virtual std::span<float> logits(int first, int count) = 0;

  /// The same, where only these runs of kOutputRun tokens will be read, as in LinearOutput.
  virtual std::span<float> some_logits(int first, int count, std::span<const int32_t> /*runs*/) {
    return logits(first, count);
  }

  /// The same entries as the head would read them, after the final norm: hidden_size values each.
  /// Empty if the model has no such rows.
  virtual std::span<float> hidden_rows(int /*first*/, int /*count*/) { return {}; }

  /// The back end's, if it has one.
  virtual Accelerator* accelerator() const { return nullptr; }

  /// Whether whole rows of logits can be left on the accelerator.
  virtual bool can_queue_logits() const { return false; }

  /// logits() without the wait and the copy, for up to kMaxDrawRows rows.
  virtual std::optional<BufferId> queue_logits(int /*first*/, int /*count*/) { return {}; }
};

}  // namespace tokenmill
