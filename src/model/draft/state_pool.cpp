#include "model/draft/state_pool.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/half.h"

namespace tokenmill {

void StatePool::reserve(const CacheLayout& layout, int blocks) {
  const auto reach = [](int window) {
    return window == 0 ? std::numeric_limits<int>::max() : window;
  };
  groups_ = static_cast<int>(layout.windows.size());
  group_ = static_cast<int>(std::ranges::max_element(layout.windows, {}, reach) -
                            layout.windows.begin());
  memory_ = {arena_.allocate(block_bytes() * blocks), block_bytes() * blocks};
  // Other groups' blocks and recurrent states leave gaps, which huge pages would fill.
  allow_huge_pages(memory_, false);
}

void StatePool::release(std::span<const BlockRange> ranges) {
  for (const auto& [first, end] : ranges) {
    release_pages(memory_.subspan(first * block_bytes(), (end - first) * block_bytes()));
  }
}

uint16_t* StatePool::row(BlockId block, int position) const {
  return reinterpret_cast<uint16_t*>(
      &memory_[block * block_bytes() + position % kBlockTokens * row_bytes()]);
}

void StatePool::store(std::span<const float> state, uint16_t* row) const {
  constexpr float kRoomyHalf = 0x1p14F;
  float largest = 0;
  for (const float value : state) largest = std::max(largest, std::abs(value));
  int exponent = 0;
  if (largest > kRoomyHalf && std::isfinite(largest)) std::frexp(largest / kRoomyHalf, &exponent);
  row[0] = static_cast<uint16_t>(exponent);
  const float factor = std::ldexp(1.0F, -exponent);
  for (int i = 0; i < width_; ++i) row[1 + i] = float_to_half(state[i] * factor);
}

void StatePool::write(const Batch& batch, std::span<const float> states) {
  const auto block_of = [&](const Batch::Sequence& sequence, int position) {
    return batch.table(sequence, group_)[position / kBlockTokens];
  };
  for (const Batch::Sequence& sequence : batch.sequences) {
    for (int at = sequence.first_row; at < sequence.first_row + sequence.row_count; ++at) {
      const int position = batch.positions[at];
      store(states.subspan(static_cast<size_t>(at) * width_, width_),
            row(block_of(sequence, position), position));
    }
  }
  for (size_t i = 0; i < batch.trunks.size(); ++i) {
    const Batch::Sequence& branch = batch.branches()[i];
    const int position = batch.positions[branch.first_row];
    const BlockId trunk = block_of(batch.sequences[batch.trunks[i]], position);
    std::copy(row(trunk, 0), row(trunk, position), row(block_of(branch, position), 0));
  }
}

void StatePool::read(std::span<const BlockId> blocks, int position, std::span<float> state) const {
  const BlockId block = blocks[position / kBlockTokens * groups_ + group_];
  if (block == kNoBlock) {
    std::ranges::fill(state, 0.0F);
    return;
  }
  const uint16_t* stored = row(block, position);
  const float factor = std::ldexp(1.0F, stored[0]);
  for (int i = 0; i < width_; ++i) state[i] = half_to_float(stored[1 + i]) * factor;
}

}  // namespace tokenmill
