#pragma once

#include <cfloat>
#include <cmath>

#include "backend/cuda/kernels/kernel.h"

#ifdef __CUDACC__
#include "backend/cuda/kernels/ptx.cuh"
#else
#include <emulated_ptx.h>
#endif

// What several kernels share. Sums have a fixed order, and every thread gets the result.
namespace tokenmill::cuda {

inline constexpr uint32_t kAllLanes = 0xffffffffU;

__device__ __forceinline__ int thread_index() {
  return static_cast<int>(threadIdx.x);
}

__device__ __forceinline__ int thread_count() {
  return static_cast<int>(blockDim.x);
}

__device__ __forceinline__ int lane_index() {
  return static_cast<int>(threadIdx.x % kWarp);
}

__device__ __forceinline__ int warp_index() {
  return static_cast<int>(threadIdx.x / kWarp);
}

template <typename T>
__device__ __forceinline__ T least(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
__device__ __forceinline__ T greatest(T a, T b) {
  return b > a ? b : a;
}

/// What is derived from the result is worked out here, and not before a loop, where it would take
/// registers throughout.
__device__ __forceinline__ int unhoisted(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// No value may be NaN.
struct Greatest {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return greatest(a, b);
  }
};

struct Least {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return least(a, b);
  }
};

/// Over each run of kLanes lanes.
template <int kLanes = kWarp, typename T, typename Combine>
__device__ __forceinline__ T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// Also a barrier.
template <typename T, typename Combine>
__device__ __forceinline__ T reduce_block(T value, Combine combine) {
  T* by_warp = reinterpret_cast<T*>(shared_memory());
  value = reduce_lanes(value, combine);
  if (lane_index() == 0) by_warp[warp_index()] = value;
  __syncthreads();
  value = by_warp[0];
  for (int warp = 1; warp < thread_count() / kWarp; ++warp) value = combine(value, by_warp[warp]);
  __syncthreads();
  return value;
}

/// An integer that orders as the number does.
__device__ __forceinline__ uint32_t ordered(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
}

/// Orders by value, and then by falling index.
using Ranked = unsigned long long;

__device__ __forceinline__ Ranked ranked(float value, int index) {
  return Ranked{ordered(value)} << 32 | ~static_cast<uint32_t>(index);
}

__device__ __forceinline__ int index_of(Ranked value) {
  return static_cast<int>(~static_cast<uint32_t>(value));
}

__device__ __forceinline__ float sigmoid(float x) {
  return 1 / (1 + expf(-x));
}

/// Bytes 2i and 2i + 1 of `word`, each less 128, as a pair. In fp16, 0x6400 + n is 1024 + n.
__device__ __forceinline__ uint32_t pair_from_bytes(uint32_t word, int i) {
  return subtract_pairs(__byte_perm(word, 0x64646464U, i == 0 ? 0x4140U : 0x4342U), 0x64806480U);
}

__device__ __forceinline__ uint32_t word_of(const uint4& words, int index) {
  return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
}

}  // namespace tokenmill::cuda
