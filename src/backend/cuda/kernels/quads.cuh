#pragma once

#include "backend/cuda/kernels/device.cuh"

// Rows are read and written four columns at a time, with one instruction where that is aligned.
namespace tokenmill::cuda {

struct Quad {
  float values[4];

  __device__ __forceinline__ float& operator[](int i) { return values[i]; }
  __device__ __forceinline__ float operator[](int i) const { return values[i]; }
};

__device__ __forceinline__ bool is_whole_quad(const float* row, int first, int width) {
  return first + 4 <= width && reinterpret_cast<uintptr_t>(row + first) % 16 == 0;
}

/// Zeros past the row's end.
__device__ __forceinline__ Quad load_quad(const float* row, int first, int width) {
  if (is_whole_quad(row, first, width)) {
    const uint4 words = *reinterpret_cast<const uint4*>(row + first);
    return {{__uint_as_float(words.x), __uint_as_float(words.y), __uint_as_float(words.z),
             __uint_as_float(words.w)}};
  }
  Quad quad;
#pragma unroll
  for (int i = 0; i < 4; ++i) quad[i] = first + i < width ? row[first + i] : 0;
  return quad;
}

__device__ __forceinline__ void store_quad(float* row, int first, int width, const Quad& quad) {
  if (is_whole_quad(row, first, width)) {
    *reinterpret_cast<uint4*>(row + first) =
        uint4{__float_as_uint(quad[0]), __float_as_uint(quad[1]), __float_as_uint(quad[2]),
              __float_as_uint(quad[3])};
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (first + i < width) row[first + i] = quad[i];
  }
}

/// The power of two that brings `largest` to about 2^13, well inside fp16.
__device__ __forceinline__ float half_scale(float largest) {
  return __uint_as_float((greatest(__float_as_uint(largest) >> 23, 30U) - 13) << 23);
}

}  // namespace tokenmill::cuda
