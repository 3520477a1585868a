#include "backend/host_backend.h"

#include <algorithm>
#include <cmath>

namespace tokenmill {

VectorId HostBackend::load_vector(std::span<const float> values) {
  vectors_.emplace_back(values.begin(), values.end());
  return static_cast<VectorId>(vectors_.size() - 1);
}

BufferId HostBackend::allocate_buffer(int rows, int width) {
  buffers_.push_back({arena_.allocate<float>(static_cast<size_t>(rows) * width), width});
  return static_cast<BufferId>(buffers_.size() - 1);
}

std::byte* HostBackend::allocate_blocks(size_t block_bytes, int blocks) {
  const size_t size = block_bytes * blocks;
  kv_memories_.push_back({{arena_.allocate(size), size}, block_bytes});
  return kv_memories_.back().bytes.data();
}

void HostBackend::release_blocks(KvCacheId cache, std::span<const BlockRange> ranges) {
  const auto& [bytes, block_bytes] = kv_memories_[static_cast<int>(cache)];
  for (const auto& [first, end] : ranges) {
    const std::span<std::byte> part =
        bytes.subspan(first * block_bytes, (end - first) * block_bytes);
    // While the pool has holes, the kernel would fill them again to make huge pages.
    if (first == ranges.front().first) allow_huge_pages(bytes, part.size() == bytes.size());
    release_pages(part);
  }
}

void HostBackend::begin_step(const Batch& batch) {
  batch_ = &batch;
  adapt_rows(batch.adapters);
}

void HostBackend::compute_rotations(VectorId frequencies, float magnitude, BufferId output) {
  const std::vector<float>& per_position = vector(frequencies);
  for (int row = 0; row < batch().rows(); ++row) {
    float* cosines = buffer(output).row(row);
    float* sines = cosines + per_position.size();
    for (size_t i = 0; i < per_position.size(); ++i) {
      // The angle is rounded to fp32, as it was in training.
      const float angle = static_cast<float>(batch().positions[row]) * per_position[i];
      cosines[i] = std::cos(angle) * magnitude;
      sines[i] = std::sin(angle) * magnitude;
    }
  }
}

void HostBackend::keep_logit_rows(BufferId id) {
  const Buffer& rows = buffer(id);
  int kept = 0;
  for (const int row : batch().logit_rows) {
    if (row != kept) std::copy_n(rows.row(row), rows.width, rows.row(kept));
    ++kept;
  }
}

std::span<float> HostBackend::read(BufferId id, int rows) {
  return {buffer(id).data, buffer(id).row(rows)};
}

void HostBackend::write(BufferId id, std::span<const float> values) {
  std::copy(values.begin(), values.end(), buffer(id).data);
}

}  // namespace tokenmill
