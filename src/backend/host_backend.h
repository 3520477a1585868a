#pragma once

#include <vector>

#include "backend/adapter.h"
#include "backend/backend.h"
#include "base/arena.h"

namespace tokenmill {

/// What the back ends that work in the host's memory share: vectors, buffers and moving rows.
class HostBackend : public Backend {
 public:
  VectorId load_vector(std::span<const float> values) override;
  BufferId allocate_buffer(int rows, int width) override;
  void release_blocks(KvCacheId cache, std::span<const BlockRange> ranges) override;
  std::span<std::byte> block_memory(KvCacheId cache) override {
    return kv_memories_[static_cast<int>(cache)].bytes;
  }
  void begin_step(const Batch& batch) override;
  bool takes_adapters() const override { return true; }
  void adapt_rows(std::span<const Adapter* const> adapters) override { adapters_ = adapters; }
  void compute_rotations(VectorId frequencies, float magnitude, BufferId output) override;
  void keep_logit_rows(BufferId id) override;
  std::span<float> read(BufferId id, int rows) override;
  void write(BufferId id, std::span<const float> values) override;

 protected:
  struct Buffer {
    float* data;
    int width;

    float* row(int index) const { return data + static_cast<size_t>(index) * width; }
  };

  const Batch& batch() const { return *batch_; }
  const Buffer& buffer(BufferId id) const { return buffers_[static_cast<int>(id)]; }
  const std::vector<float>& vector(VectorId id) const { return vectors_[static_cast<int>(id)]; }
  /// Empty without an id.
  std::span<const float> values_of(const std::optional<VectorId>& id) const {
    return id ? vector(*id) : std::span<const float>();
  }
  float* run_of(const Columns& columns, int row, int run) const {
    return buffer(columns.buffer).row(row) + columns.first + run * columns.stride;
  }
  /// Null unless the row has an adapter that changes the matrix.
  const LowRank* term_of(int row, MatrixId matrix, Adapter::Use use) const {
    const Adapter* adapter = adapters_.empty() ? nullptr : adapters_[row];
    return adapter != nullptr ? adapter->find(matrix, use) : nullptr;
  }
  Arena& arena() { return arena_; }

  /// The memory behind the next KvCacheId.
  std::byte* allocate_blocks(size_t block_bytes, int blocks);

 private:
  struct KvMemory {
    std::span<std::byte> bytes;
    size_t block_bytes;
  };

  Arena arena_;
  std::vector<std::vector<float>> vectors_;
  std::vector<Buffer> buffers_;
  std::vector<KvMemory> kv_memories_;
  const Batch* batch_ = nullptr;
  std::span<const Adapter* const> adapters_;
};

}  // namespace tokenmill
