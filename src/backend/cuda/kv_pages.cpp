#include "backend/cuda/kv_pages.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"

namespace tokenmill::cuda {
namespace {

static_assert(kPageTokens == kBlockTokens);

/// A sequence with more rows has enough work without splitting its context.
constexpr int kMostSplitRows = 16;
constexpr size_t kMostPartialBytes = size_t{128} << 20;
constexpr size_t kMostChunkTiles = 1 << 15;

int padded_dim(const AttentionShape& shape) {
  return std::max<int>(64, std::bit_ceil<unsigned>(shape.head_dim));
}

size_t partial_floats(const AttentionShape& shape) {
  return static_cast<size_t>(shape.kv_heads) * (padded_dim(shape) + 2);
}

}  // namespace

KvPages::KvPages(const AttentionShape& shape, KvType type, const Limits& limits, const Gpu& gpu,
                 CommandQueue& queue)
    : shape_(shape),
      is_int8_(type == KvType::int8),
      queue_(queue),
      blocks_(gpu.allocate<char>(limits.blocks * block_bytes(shape, type))),
      queries_(gpu.allocate<uint16_t>(size_t{1} * limits.rows * shape.heads * padded_dim(shape))),
      partial_capacity_(std::min(kMostPartialBytes / sizeof(float) / partial_floats(shape),
                                 size_t{1} * limits.rows * (shape.heads / shape.kv_heads) *
                                     ceil_div(limits.context, kChunkTokens))),
      partials_(gpu.allocate<float>(partial_capacity_ * partial_floats(shape))),
      upload_(gpu, queue) {}

size_t KvPages::block_bytes(const AttentionShape& shape, KvType type) {
  return size_t{1} * shape.layers * shape.kv_heads *
         page_bytes(padded_dim(shape), type == KvType::int8);
}

size_t KvPages::scratch_bytes(int rows, size_t query_width) {
  return kMostPartialBytes + rows * query_width * 2 * sizeof(uint16_t);
}

CacheView KvPages::view(const DeviceBatch& batch, int layer, int group) const {
  const size_t layer_bytes = size_t{1} * shape_.kv_heads * page_bytes(padded_dim(shape_), is_int8_);
  return {blocks_.get() + layer * layer_bytes,
          shape_.layers * layer_bytes,
          batch.rows,
          batch.tables,
          queries_.get(),
          group,
          shape_.heads,
          shape_.kv_heads,
          shape_.head_dim,
          padded_dim(shape_),
          is_int8_ ? 1 : 0};
}

bool KvPages::try_to_split(const Batch::Sequence& sequence, int chunks, size_t& partials) {
  const int slots = sequence.row_count * (shape_.heads / shape_.kv_heads);
  const size_t tiles = size_t{1} * ceil_div(slots, kWarpSlots) * chunks;
  if (sequence.row_count > kMostSplitRows || chunks_.host.size() + tiles > kMostChunkTiles ||
      partials + size_t{1} * slots * chunks > partial_capacity_) {
    return false;
  }
  for (int first = 0; first < slots; first += kWarpSlots) {
    AttentionTile tile{sequence.first_row, first, std::min(kWarpSlots, slots - first), 0,
                       static_cast<int32_t>(partials)};
    merges_.host.push_back(tile);
    for (; tile.chunk < chunks; ++tile.chunk) chunks_.host.push_back(tile);
    partials += size_t{1} * tile.slots * chunks;
    most_merged_slots_ = std::max(most_merged_slots_, tile.slots);
  }
  return true;
}

void KvPages::plan(const Batch& batch) {
  constexpr int kBlockSlots = kMaxAttentionWarps * kWarpSlots;
  for (Tiles* tiles : {&chunks_, &merges_, &wholes_}) tiles->host.clear();
  most_merged_slots_ = 0;
  size_t partials = 0;
  for (const Batch::Sequence& sequence : batch.sequences) {
    const int end = batch.positions[sequence.first_row] + sequence.row_count;
    if (try_to_split(sequence, ceil_div(end, kChunkTokens), partials)) continue;
    // The last rows see the most, so they start first.
    const int slots = sequence.row_count * (shape_.heads / shape_.kv_heads);
    for (int first = round_up(slots, kBlockSlots) - kBlockSlots; first >= 0; first -= kBlockSlots) {
      wholes_.host.push_back({sequence.first_row, first, std::min(kBlockSlots, slots - first), -1});
    }
  }
  size_t bytes = 0;
  for (Tiles* tiles : {&chunks_, &merges_, &wholes_}) {
    const size_t count = tiles->host.size();
    const bool may_recur = tiles != &wholes_ && count > 0;
    tiles->padded = static_cast<int>(may_recur ? std::bit_ceil(std::max<size_t>(count, 8)) : count);
    bytes += Upload::bytes_for<AttentionTile>(tiles->padded);
  }
  upload_.begin(bytes);
  for (Tiles* tiles : {&chunks_, &merges_, &wholes_}) {
    tiles->device = upload_.add_copy<AttentionTile>(tiles->host, tiles->padded);
  }
  upload_.send();
}

void KvPages::attend(const DeviceBatch& batch, AttendArgs args) {
  if (planned_step_ != batch.number) plan(*batch.host);
  planned_step_ = batch.number;
  const int dim = padded_dim(shape_);
  const int shared_bytes = kAttentionStages * kStepPages * page_bytes(dim, is_int8_);
  args.partials = partials_.get();
  const auto run = [&](Kernel<AttendArgs> kernel, const Tiles& tiles, Launch shape) {
    if (tiles.padded == 0) return;
    shape.x = shape_.kv_heads;
    shape.y = tiles.padded;
    args.tiles = tiles.device;
    queue_.launch(kernel, shape, args);
  };
  const Kernel<AttendArgs> kernel = attend_kernel(dim, is_int8_);
  run(kernel, wholes_,
      {.z = 1, .threads = kMaxAttentionWarps * kWarp, .shared_bytes = shared_bytes});
  run(kernel, chunks_, {.z = 1, .threads = kWarp, .shared_bytes = shared_bytes});
  run(merge_kernel(), merges_,
      {.z = most_merged_slots_, .threads = round_up(shape_.head_dim, kWarp)});
}

}  // namespace tokenmill::cuda
