#pragma once

#include <cstddef>

#include "backend/cuda/kernels/kernel.h"

namespace tokenmill::cuda {

inline constexpr int kPageTokens = 16;
inline constexpr int kMaxHeadDim = 256;

/// Softmax runs over chunks of this many positions, counted from position 0, each on its own. They
/// are merged in order, so a row's bits are the same whether one block does them all or not.
inline constexpr int kChunkTokens = 512;

inline constexpr int kStepPages = 2;
inline constexpr int kAttentionStages = 3;

/// A slot is one query head of one row. A warp takes 16 of those that share a KV head.
inline constexpr int kWarpSlots = 16;
inline constexpr int kMaxAttentionWarps = 4;
inline constexpr int kRotateThreads = 4 * kWarp;

/// A page holds one head's keys and then its values, in the order in which a warp's lanes hand them
/// to the tensor cores. With 8 bits, a scale for each key and for each value follows.
HOST_AND_DEVICE constexpr int page_bytes(int padded_dim, bool is_int8) {
  return is_int8 ? 2 * kPageTokens * (padded_dim + 4) : 4 * kPageTokens * padded_dim;
}

/// Some slots of one sequence, counted row by row, against one chunk or all of them.
struct AttentionTile {
  int32_t first_row;  ///< The sequence's.
  int32_t first_slot;
  int32_t slots;    ///< 0 for padding.
  int32_t chunk;    ///< Or -1.
  int32_t partial;  ///< Where the results for chunk 0 go; each further chunk is `slots` on.
};

BEGIN_ARGUMENTS
/// One layer of the cache, as the step's batch sees it.
struct CacheView {
  char* pages;  ///< Of block 0.
  size_t block_bytes;
  const RowInfo* batch;
  const int32_t* tables;
  uint16_t* queries;  ///< fp16 and padded, as rotate_kernel() leaves them.
  int32_t group;
  int32_t heads;
  int32_t kv_heads;
  int32_t head_dim;
  int32_t padded_dim;  ///< 64, 128 or 256.
  int32_t is_int8;
};

struct RotatedHeads {
  float* values;
  const float* norm;  ///< Or null.
  double epsilon;
};

/// A warp for each query head and each KV head. The grid is rows and runs of heads.
struct RotateArgs {
  CacheView cache;
  RotatedHeads queries;
  RotatedHeads keys;
  const float* values;
  const float* rotations;
  const int32_t* rows;
  int32_t rotations_width;
  int32_t pairs;
};

/// The grid is KV heads and tiles. Merging has slots for a third dimension.
struct AttendArgs {
  CacheView cache;
  const AttentionTile* tiles;
  float* partials;  ///< [partial][KV head]: padded_dim sums, the greatest score, the total weight.
  const float* gates;
  float* output;
  int64_t window;
  float scale;  ///< A score x becomes scale * x, in powers of two; with a cap, cap * tanh of that.
  float cap;
};
END_ARGUMENTS

Kernel<RotateArgs> rotate_kernel();
Kernel<AttendArgs> attend_kernel(int padded_dim, bool is_int8);
Kernel<AttendArgs> merge_kernel();

}  // namespace tokenmill::cuda
