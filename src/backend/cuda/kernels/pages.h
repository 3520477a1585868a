#pragma once

#include <cstddef>

#include "backend/cuda/kernels/kernel.h"

namespace tokenmill::cuda {

inline constexpr int kPageTokens = 16;
inline constexpr int kWidestHead = 512;
inline constexpr int kWidestLatent = 576;

/// The share of a latent that one warp attends to.
inline constexpr int kLatentPartDims = 96;

enum class PageKind : int32_t {
  halves,
  bytes,   ///< With a scale for each key and for each value, after them all.
  latent,  ///< Keys in fp16, which are their own values.
};

BEGIN_ARGUMENTS
/// A page holds one head's keys and then its values, in the order in which a warp's lanes hand them
/// to the tensor cores.
struct PageFormat {
  int32_t dims;  ///< A power of two from 64 on; for a latent, kLatentPartDims or kWidestLatent.
  PageKind kind;

  HOST_AND_DEVICE constexpr int bytes() const {
    if (kind == PageKind::bytes) return 2 * kPageTokens * (dims + 4);
    return (kind == PageKind::latent ? 2 : 4) * kPageTokens * dims;
  }
};

/// One layer of the cache, as the step's batch sees it.
struct CacheView {
  char* pages;  ///< Of block 0.
  size_t block_bytes;
  const RowInfo* batch;
  const int32_t* tables;
  uint16_t* queries;  ///< fp16 and padded, as rotate_kernel() leaves them.
  PageFormat format;
  int32_t group;
  int32_t heads;
  int32_t kv_heads;
  int32_t head_dim;
};
END_ARGUMENTS

}  // namespace tokenmill::cuda
