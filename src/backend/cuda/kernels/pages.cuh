#pragma once

#include "backend/cuda/kernels/device.cuh"
#include "backend/cuda/kernels/pages.h"

// A fragment is a 16 by 8 operand of mma(), of which each lane holds four elements. A lane's 16
// bytes of a page are its share of two fragments in fp16, or four in 8 bits, so that reading is
// neither transposed nor in conflict.
namespace tokenmill::cuda {

inline constexpr float kInt8Steps = 127;

__device__ __forceinline__ int element_index(int fragment, int lane, int element, bool is_int8) {
  const int together = is_int8 ? 4 : 2;
  return ((fragment / together * kWarp + lane) * together + fragment % together) * 4 + element;
}

/// A fragment of keys is 16 dimensions of 8 tokens. A lane takes four neighbouring dimensions, and
/// the same four of the queries.
__device__ __forceinline__ int key_index(int token, int dim, int padded_dim, bool is_int8) {
  return element_index(token / 8 * (padded_dim / 16) + dim / 16, token % 8 * 4 + dim % 16 / 4,
                       dim % 4, is_int8);
}

/// A fragment of values is 16 tokens of 8 dimensions.
__device__ __forceinline__ int value_index(int token, int dim, int padded_dim, bool is_int8) {
  return kPageTokens * padded_dim +
         element_index(dim / 8, dim % 8 * 4 + token % 8 / 2, token / 8 * 2 + token % 2, is_int8);
}

/// For a RowInfo or an AttentionTile.
template <typename Rows>
__device__ __forceinline__ const int32_t* table_of(const CacheView& cache, const Rows& rows) {
  return cache.tables + rows.table + cache.group * rows.table_length;
}

__device__ __forceinline__ char* page_of(const CacheView& cache, int block, int kv_head) {
  return cache.pages + block * cache.block_bytes + kv_head * cache.format.bytes();
}

}  // namespace tokenmill::cuda
