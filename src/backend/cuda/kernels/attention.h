#pragma once

#include "backend/cuda/kernels/pages.h"

namespace tokenmill::cuda {

/// Softmax runs over chunks of this many positions, counted from position 0, each on its own. They
/// are merged in order, so a row's bits are the same whether one block does them all or not.
inline constexpr int kChunkTokens = 256;

/// A slot is one query head of one row. A team of warps takes 16 of those that share a KV head.
inline constexpr int kTeamSlots = 16;

/// How a block is arranged. Only `step_pages` and a wide head's `parts` have a bearing on the bits,
/// and they follow from the pages alone.
struct AttendShape {
  /// A wide head's dimensions are shared out for the scores too, and not its tokens.
  bool is_wide;
  int teams;
  int parts;       ///< The warps of a team. Each sums its own dimensions of the values.
  int step_pages;  ///< What softmax takes at once.
  int stages;      ///< The steps that shared memory holds: one to work on, the others under way.
  int stage_bytes;
  int exchange_bytes;  ///< Of one team, where its warps hand each other their scores.

  HOST_AND_DEVICE constexpr int threads() const { return teams * parts * kWarp; }
  HOST_AND_DEVICE constexpr int shared_bytes() const {
    return stages * stage_bytes + teams * exchange_bytes;
  }
};

/// A sequence of few rows has one team's worth of slots, and is bound by the memory. A stage is
/// about 16 KiB, so that the three blocks on an H100's multiprocessor have 144 KiB under way.
HOST_AND_DEVICE constexpr AttendShape attend_shape(PageFormat format, bool few_rows) {
  AttendShape shape{};
  shape.is_wide = format.kind == PageKind::latent || format.dims > 256;
  shape.teams = shape.is_wide ? 2 : 4;
  shape.parts = shape.is_wide || few_rows ? 4 : 1;
  if (format.kind == PageKind::latent) shape.parts = format.dims / kLatentPartDims;
  shape.step_pages = shape.is_wide ? 1 : format.bytes() < 8 << 10 ? 4 : 2;
  shape.stage_bytes = shape.step_pages * format.bytes();
  const int score_bytes = 4 * kTeamSlots * shape.step_pages * kPageTokens;
  if (shape.parts > 1) shape.exchange_bytes = (shape.is_wide ? shape.parts : 1) * score_bytes;
  if (few_rows && !shape.is_wide) shape.teams = 1;
  shape.stages = 4;
  while (shape.shared_bytes() > kMaxSharedBytes) --shape.stages;
  if (few_rows) shape.teams = 1;
  return shape;
}

/// Some slots of one sequence, counted row by row, against one chunk or all of them.
struct alignas(16) AttentionTile {
  int32_t first_row;  ///< The sequence's, as are the next three.
  int32_t first_position;
  int32_t table;
  int32_t table_length;
  int32_t first_slot;
  int32_t slots;    ///< 0 for padding.
  int32_t chunk;    ///< Or -1.
  int32_t partial;  ///< Where the results for chunk 0 go; each further chunk is `slots` on.
};

BEGIN_ARGUMENTS
/// The grid is KV heads and tiles. Merging has slots for a third dimension.
struct AttendArgs {
  CacheView cache;
  const AttentionTile* tiles;
  float* partials;  ///< [partial][KV head]: a sum for each dimension, the best score, the weight.
  const float* gates;
  const float* sinks;
  float* output;
  int32_t window;
  int32_t ahead;
  float scale;  ///< A score x becomes scale * x, in powers of two; with a cap, cap * tanh of that.
  float cap;
};
END_ARGUMENTS

Kernel<AttendArgs> attend_kernel(PageFormat format, bool few_rows);

/// A thread for each dimension.
Kernel<AttendArgs> merge_kernel();

}  // namespace tokenmill::cuda
