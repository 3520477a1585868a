#include "backend/cuda/kernels/rotate.h"

#include "backend/cuda/kernels/pages.cuh"
#include "backend/cuda/kernels/terms.cuh"

namespace tokenmill::cuda {
namespace {

/// A NaN becomes finite too: a weight of zero must cancel whatever a later row has stored.
__device__ __forceinline__ float within_half(float value) {
  return fminf(fmaxf(value, -65504.0F), 65504.0F);
}

__device__ __forceinline__ uint16_t to_half(float value) {
  return static_cast<uint16_t>(make_pair(within_half(value), 0));
}

/// One head of the block's row, spread over a warp. A lane has dimensions lane, lane + 32 and so
/// on, and zeros past the head's end.
template <int kLaneDims>
class Head {
 public:
  __device__ __forceinline__ Head(const CacheView& cache, const Term& term, int number)
      : cache_(cache) {
    for_each_dim(cache.head_dim, [&](float& value, int dim) {
      value = term_at(term, blockIdx.x, number * cache.head_dim + dim);
    });
  }

  __device__ __forceinline__ void normalise(const NormedHeads& norm) {
    if (norm.weight == nullptr) return;
    const int dims = cache_.head_dim;
    const auto average = [&](const auto& map) {
      float sum = 0;
      for_each_dim(dims, [&](float value, int) { sum += map(value); });
      return reduce_lanes(sum, Sum()) / static_cast<float>(dims);
    };
    const float mean = norm.bias == nullptr ? 0 : average([](float value) { return value; });
    const float variance = average([&](float value) { return (value - mean) * (value - mean); });
    const float factor = 1 / sqrtf(variance + static_cast<float>(norm.epsilon));
    for_each_dim(dims, [&](float& value, int dim) {
      value = (value - mean) * factor * norm.weight[dim];
      if (norm.bias != nullptr) value += norm.bias[dim];
    });
  }

  __device__ __forceinline__ void rotate(const RotateArgs& args) {
    float* all = reinterpret_cast<float*>(shared_memory()) + warp_index() * cache_.format.dims;
    for_each_dim(cache_.head_dim, [&](float value, int dim) { all[dim] = value; });
    __syncwarp();
    const int pairs = args.pairs;
    const bool adjacent = args.adjacent_pairs != 0;
    const int distance = adjacent ? 1 : pairs;
    const float* cosines = args.rotations + static_cast<size_t>(blockIdx.x) * args.rotations_width;
    for_each_dim(args.first_rotated + 2 * pairs, [&](float& value, int dim) {
      const int place = dim - args.first_rotated;
      if (place < 0) return;
      const bool is_first = adjacent ? place % 2 == 0 : place < pairs;
      const int pair = adjacent ? place / 2 : is_first ? place : place - pairs;
      const float other = is_first ? -all[dim + distance] : all[dim - distance];
      value = value * cosines[pair] + other * cosines[pairs + pair];
    });
  }

  /// Spreads outliers over all dimensions. It is orthonormal, and so changes no score.
  __device__ __forceinline__ void hadamard() {
    const int dims = cache_.format.dims;
#pragma unroll
    for (int j = 0; j < kLaneDims; ++j) {
      if (j * kWarp >= dims) break;
#pragma unroll
      for (int bit = 1; bit < kWarp; bit *= 2) {
        const float other = __shfl_xor_sync(kAllLanes, values_[j], bit);
        values_[j] = (lane_index() & bit) == 0 ? values_[j] + other : other - values_[j];
      }
    }
#pragma unroll
    for (int bit = 1; bit < kLaneDims; bit *= 2) {
#pragma unroll
      for (int j = 0; j + bit < kLaneDims; ++j) {
        if ((j & bit) != 0 || bit * kWarp >= dims) continue;
        const float other = values_[j + bit];
        values_[j + bit] = values_[j] - other;
        values_[j] += other;
      }
    }
    const float factor = 1 / sqrtf(static_cast<float>(dims));
#pragma unroll
    for (float& value : values_) value *= factor;
  }

  __device__ __forceinline__ void store_plain(float* target) {
    for_each_dim(cache_.head_dim, [&](float value, int dim) { target[dim] = value; });
  }

  __device__ __forceinline__ void store_query(uint16_t* target) {
    for_each_dim(cache_.format.dims, [&](float value, int dim) { target[dim] = to_half(value); });
  }

  /// With 8 bits, the scale that is stored is the largest magnitude.
  __device__ __forceinline__ void store_in_page(int kv_head, bool is_value) {
    const RowInfo row = cache_.batch[blockIdx.x];
    char* page = page_of(cache_, table_of(cache_, row)[row.position / kPageTokens], kv_head);
    const int token = row.position % kPageTokens;
    const int dims = cache_.format.dims;
    const auto index = [&](int dim, bool is_int8) {
      return is_value ? value_index(token, dim, dims, is_int8)
                      : key_index(token, dim, dims, is_int8);
    };
    if (cache_.format.kind != PageKind::bytes) {
      auto* halves = reinterpret_cast<uint16_t*>(page);
      for_each_dim(dims, [&](float value, int dim) { halves[index(dim, false)] = to_half(value); });
      return;
    }
    float largest = 1e-20F;
    for_each_dim(dims,
                 [&](float value, int) { largest = fmaxf(largest, fabsf(within_half(value))); });
    largest = reduce_lanes(largest, Greatest());
    const float inverse = kInt8Steps / largest;
    for_each_dim(dims, [&](float value, int dim) {
      reinterpret_cast<uint8_t*>(page)[index(dim, true)] =
          static_cast<uint8_t>(rintf(within_half(value) * inverse) + 128);
    });
    auto* scales = reinterpret_cast<float*>(page + 2 * kPageTokens * dims);
    if (lane_index() == 0) scales[(is_value ? kPageTokens : 0) + token] = largest;
  }

 private:
  template <typename Visit>
  __device__ __forceinline__ void for_each_dim(int dims, const Visit& visit) {
#pragma unroll
    for (int j = 0; j < kLaneDims; ++j) {
      if (j * kWarp + lane_index() < dims) visit(values_[j], j * kWarp + lane_index());
    }
  }

  const CacheView& cache_;
  float values_[kLaneDims] = {};
};

template <int kLaneDims>
__global__ void __launch_bounds__(kRotateWarps* kWarp, 1)
    rotate_and_store(__grid_constant__ Params<RotateArgs> args) {
  const CacheView& cache = args.cache;
  const int warp = static_cast<int>(blockIdx.y) * kRotateWarps + warp_index();
  if (static_cast<int>(blockIdx.x) >= *args.rows || warp >= args.warps) return;
  const bool is_query = warp < cache.heads;
  const bool is_value = warp >= cache.heads + cache.kv_heads;
  const int number = is_query ? warp : warp - cache.heads - (is_value ? cache.kv_heads : 0);
  const NormedHeads& source = is_query ? args.queries : args.keys;
  Head<kLaneDims> head(cache, is_value ? args.values : source.term, number);
  if (!is_value) {
    head.normalise(source);
    head.rotate(args);
    if (cache.format.kind == PageKind::bytes) head.hadamard();
  }
  if (!is_query) return head.store_in_page(number, is_value);
  const size_t index = static_cast<size_t>(blockIdx.x) * cache.heads + number;
  head.store_query(cache.queries + index * cache.format.dims);
  if (args.finished_gates == nullptr) return;
  Head<kLaneDims>(cache, args.gates, number)
      .store_plain(args.finished_gates + index * cache.head_dim);
}

}  // namespace

Kernel<RotateArgs> rotate_kernel(PageFormat format) {
  if (format.dims <= 128) return kernel_of<RotateArgs>(rotate_and_store<128 / kWarp>);
  if (format.dims <= 256) return kernel_of<RotateArgs>(rotate_and_store<256 / kWarp>);
  return kernel_of<RotateArgs>(rotate_and_store<kWidestLatent / kWarp>);
}

}  // namespace tokenmill::cuda
