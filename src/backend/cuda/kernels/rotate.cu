#include "backend/cuda/kernels/pages.cuh"

namespace tokenmill::cuda {
namespace {

/// Dimensions lane, lane + 32 and so on, and zeros past the head's end.
constexpr int kLaneDims = kMaxHeadDim / kWarp;
using Head = float[kLaneDims];

template <typename Visit>
__device__ __forceinline__ void for_each_dim(int dims, const Visit& visit) {
#pragma unroll
  for (int j = 0; j < kLaneDims; ++j) {
    if (j * kWarp + lane_index() < dims) visit(j, j * kWarp + lane_index());
  }
}

/// A NaN becomes finite too: a weight of zero must cancel whatever a later row has stored.
__device__ __forceinline__ float within_half(float value) {
  return fminf(fmaxf(value, -65504.0F), 65504.0F);
}

__device__ __forceinline__ uint16_t to_half(float value) {
  return static_cast<uint16_t>(make_pair(within_half(value), 0));
}

/// Spreads outliers over all dimensions. It is orthonormal, and so changes no score.
__device__ __forceinline__ void hadamard(Head& head, int dims) {
#pragma unroll
  for (int j = 0; j < kLaneDims; ++j) {
    if (j * kWarp >= dims) break;
#pragma unroll
    for (int bit = 1; bit < kWarp; bit *= 2) {
      const float other = __shfl_xor_sync(kAllLanes, head[j], bit);
      head[j] = (lane_index() & bit) == 0 ? head[j] + other : other - head[j];
    }
  }
#pragma unroll
  for (int bit = 1; bit < kLaneDims; bit *= 2) {
#pragma unroll
    for (int j = 0; j < kLaneDims; ++j) {
      if ((j & bit) != 0 || bit * kWarp >= dims) continue;
      const float other = head[j | bit];
      head[j | bit] = head[j] - other;
      head[j] += other;
    }
  }
  const float factor = 1 / sqrtf(static_cast<float>(dims));
#pragma unroll
  for (float& value : head) value *= factor;
}

__device__ __forceinline__ void rotate_head(const RotateArgs& args, const RotatedHeads& heads,
                                            size_t index, Head& head) {
  const int dims = args.cache.head_dim;
  float* values = heads.values + index * dims;
  float factor = 1;
  if (heads.norm != nullptr) {
    float squares = 0;
    for_each_dim(dims, [&](int, int dim) { squares += values[dim] * values[dim]; });
    squares = reduce_lanes(squares, Sum());
    factor = 1 / sqrtf(squares / static_cast<float>(dims) + static_cast<float>(heads.epsilon));
  }
  const auto normed = [&](int dim) {
    return heads.norm == nullptr ? values[dim] : values[dim] * factor * heads.norm[dim];
  };
  const int pairs = args.pairs;
  const float* cosines = args.rotations + static_cast<size_t>(blockIdx.x) * args.rotations_width;
  for_each_dim(dims, [&](int j, int dim) {
    head[j] = normed(dim);
    if (dim >= 2 * pairs) return;
    const int pair = dim < pairs ? dim : dim - pairs;
    const float other = dim < pairs ? -normed(dim + pairs) : normed(pair);
    head[j] = head[j] * cosines[pair] + other * cosines[pairs + pair];
  });
  __syncwarp();
  for_each_dim(dims, [&](int j, int dim) { values[dim] = head[j]; });
  if (args.cache.is_int8 != 0) hadamard(head, args.cache.padded_dim);
}

/// With 8 bits, the scale that is stored is the largest magnitude.
template <bool kIsValue>
__device__ __forceinline__ void store_head(const CacheView& cache, char* page, int token,
                                           const Head& head) {
  const int dims = cache.padded_dim;
  const auto index = [&](int dim, bool is_int8) {
    return kIsValue ? value_index(token, dim, dims, is_int8) : key_index(token, dim, dims, is_int8);
  };
  if (cache.is_int8 == 0) {
    auto* halves = reinterpret_cast<uint16_t*>(page);
    for_each_dim(dims, [&](int j, int dim) { halves[index(dim, false)] = to_half(head[j]); });
    return;
  }
  float largest = 1e-20F;
  for_each_dim(dims, [&](int j, int) { largest = fmaxf(largest, fabsf(within_half(head[j]))); });
  largest = reduce_lanes(largest, Greatest());
  const float inverse = kInt8Steps / largest;
  for_each_dim(dims, [&](int j, int dim) {
    reinterpret_cast<uint8_t*>(page)[index(dim, true)] =
        static_cast<uint8_t>(rintf(within_half(head[j]) * inverse) + 128);
  });
  auto* scales = reinterpret_cast<float*>(page + 2 * kPageTokens * dims);
  if (lane_index() == 0) scales[(kIsValue ? kPageTokens : 0) + token] = largest;
}

__global__ void __launch_bounds__(kRotateThreads, 1)
    rotate_and_store(__grid_constant__ Params<RotateArgs> args) {
  const CacheView& cache = args.cache;
  const size_t row = blockIdx.x;
  const int number = static_cast<int>(blockIdx.y) * (kRotateThreads / kWarp) + warp_index();
  if (static_cast<int>(row) >= *args.rows || number >= cache.heads + cache.kv_heads) return;
  const int kv_head = number - cache.heads;
  const size_t index = kv_head < 0 ? row * cache.heads + number : row * cache.kv_heads + kv_head;
  Head head = {};
  rotate_head(args, kv_head < 0 ? args.queries : args.keys, index, head);
  if (kv_head < 0) {
    uint16_t* query = cache.queries + index * cache.padded_dim;
    for_each_dim(cache.padded_dim, [&](int j, int dim) { query[dim] = to_half(head[j]); });
    return;
  }
  const RowInfo place = cache.batch[row];
  char* page = page_of(cache, table_of(cache, place)[place.position / kPageTokens], kv_head);
  store_head<false>(cache, page, place.position % kPageTokens, head);
  Head value = {};
  for_each_dim(cache.head_dim,
               [&](int j, int dim) { value[j] = args.values[index * cache.head_dim + dim]; });
  store_head<true>(cache, page, place.position % kPageTokens, value);
}

}  // namespace

Kernel<RotateArgs> rotate_kernel() {
  return kernel_of<RotateArgs>(rotate_and_store);
}

}  // namespace tokenmill::cuda
