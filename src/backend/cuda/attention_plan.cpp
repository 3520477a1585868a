#include "backend/cuda/attention_plan.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "base/arithmetic.h"

namespace tokenmill::cuda {
namespace {

/// A sequence with more rows has enough work without splitting its context.
constexpr int kMostFewRows = 16;

/// The longest side of a grid.
constexpr size_t kMostLaunchedTiles = 1 << 15;

/// A tile is split if it has more than a multiprocessor's share of the step divided by this. About
/// three run on each at a time, so those that stay whole take half of the step at most.
constexpr int kTilesPerMultiprocessor = 6;

}  // namespace

AttentionPlan::AttentionPlan(Context& context, const HeadLayout& heads, size_t partials)
    : context_(context),
      heads_(heads),
      partial_capacity_(partials),
      upload_(context.gpu, context.queue) {}

void AttentionPlan::add_tiles(const Batch& batch, const Batch::Sequence& sequence, int tile_slots) {
  const int position = batch.positions[sequence.first_row];
  const int last = batch.last_seen(sequence.first_row + sequence.row_count - 1, kAllAhead);
  const int slots = sequence.row_count * (heads_.heads / heads_.kv_heads);
  for (int first = 0; first < slots; first += tile_slots) {
    const AttentionTile tile{.first_row = sequence.first_row,
                             .first_position = position,
                             .table = sequence.first_block,
                             .table_length = blocks_for(position + sequence.row_count),
                             .first_slot = first,
                             .slots = std::min(tile_slots, slots - first),
                             .chunk = -1};
    if (sequence.row_count <= kMostFewRows) {
      unsplit_.push_back({tile, last / kChunkTokens + 1});
    } else {
      many_rows_.host.push_back(tile);
    }
  }
}

// The longest go first, so that the short ones fill the gaps at the end.
void AttentionPlan::split_long_tiles() {
  std::ranges::sort(unsplit_, std::greater(), &WholeTile::chunks);
  int64_t work = 0;
  for (const WholeTile& each : unsplit_) work += each.chunks * heads_.kv_heads;
  const int64_t most_chunks =
      std::max<int64_t>(1, work / (kTilesPerMultiprocessor * context_.gpu.multiprocessors()));
  size_t partials = 0;
  most_merged_slots_ = 0;
  for (auto [tile, chunks] : unsplit_) {
    const size_t needed = size_t{1} * tile.slots * chunks;
    if (chunks <= most_chunks || partials + needed > partial_capacity_) {
      few_rows_.host.push_back(tile);
      continue;
    }
    tile.partial = static_cast<int32_t>(partials);
    partials += needed;
    for (tile.chunk = 0; tile.chunk < chunks; ++tile.chunk) few_rows_.host.push_back(tile);
    merges_.host.push_back(tile);
    most_merged_slots_ = std::max(most_merged_slots_, tile.slots);
  }
  std::ranges::stable_partition(few_rows_.host, [](const auto& tile) { return tile.chunk < 0; });
}

void AttentionPlan::send() {
  size_t bytes = 0;
  for (Tiles* tiles : {&few_rows_, &merges_, &many_rows_}) {
    const size_t count = tiles->host.size();
    const bool may_recur = tiles != &many_rows_ && count > 0;
    tiles->padded = static_cast<int>(may_recur ? std::bit_ceil(std::max<size_t>(count, 8)) : count);
    bytes += Upload::bytes_for<AttentionTile>(tiles->padded);
  }
  upload_.begin(bytes);
  for (Tiles* tiles : {&few_rows_, &merges_, &many_rows_}) {
    tiles->device = upload_.add_copy<AttentionTile>(tiles->host, tiles->padded);
  }
  upload_.send();
}

void AttentionPlan::plan(const Batch& batch, PageFormat format) {
  for (Tiles* tiles : {&few_rows_, &merges_, &many_rows_}) tiles->host.clear();
  unsplit_.clear();
  for (const Batch::Sequence& sequence : batch.sequences) {
    const AttendShape shape = attend_shape(format, sequence.row_count <= kMostFewRows);
    add_tiles(batch, sequence, shape.teams * kTeamSlots);
  }
  // The last rows see the most, so they start first.
  std::ranges::reverse(many_rows_.host);
  split_long_tiles();
  send();
}

void AttentionPlan::launch(AttendArgs args) {
  const PageFormat format = args.cache.format;
  if (planned_step_ != context_.batch.number) plan(*context_.batch.host, format);
  planned_step_ = context_.batch.number;
  const auto run = [&](Kernel<AttendArgs> kernel, const Tiles& tiles, Launch shape) {
    shape.x = heads_.kv_heads;
    for (int first = 0; first < tiles.padded; first += shape.y) {
      shape.y = static_cast<int>(std::min<size_t>(kMostLaunchedTiles, tiles.padded - first));
      args.tiles = tiles.device + first;
      context_.queue.launch(kernel, shape, args);
    }
  };
  for (const bool few_rows : {false, true}) {
    const AttendShape shape = attend_shape(format, few_rows);
    run(attend_kernel(format, few_rows), few_rows ? few_rows_ : many_rows_,
        {.z = 1, .threads = shape.threads(), .shared_bytes = shape.shared_bytes()});
  }
  run(merge_kernel(), merges_,
      {.z = most_merged_slots_, .threads = round_up(heads_.head_dim, kWarp)});
}

}  // namespace tokenmill::cuda
