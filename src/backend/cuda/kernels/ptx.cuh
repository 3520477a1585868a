#pragma once

#include "backend/cuda/kernels/kernel.h"

// All that the emulator replaces with a model of its own. A pair is two fp16 values in 32 bits,
// the first in the low half.
namespace tokenmill::cuda {

template <typename Args>
using Params = const Args;

template <typename Args>
Kernel<Args> kernel_of(void (*function)(Params<Args>)) {
  return {reinterpret_cast<const void*>(function)};
}

__device__ __forceinline__ char* shared_memory() {
  extern __shared__ uint4 block_memory[];
  return reinterpret_cast<char*>(block_memory);
}

/// sums[16][8] += a[16][16] * b[16][8], spread over the warp. With g = lane / 4 and t = lane % 4,
/// a0 to a3 are the pairs at [g][2t], [g + 8][2t], [g][2t + 8] and [g + 8][2t + 8]; b0 and b1 those
/// down from [2t][g] and [2t + 8][g]; and the sums [g][2t], [g][2t + 1] and the same 8 rows on.
__device__ __forceinline__ void mma(float (&sums)[4], uint32_t a0, uint32_t a1, uint32_t a2,
                                    uint32_t a3, uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

/// Starts a copy of 16 bytes to shared memory, or of zeros unless `wanted`.
__device__ __forceinline__ void copy_16_async(void* target, const void* source, bool wanted) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(target));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(address), "l"(source), "r"(wanted ? 16 : 0)
               : "memory");
}

__device__ __forceinline__ void copy_4_async(void* target, const void* source) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(target));
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" : : "r"(address), "l"(source) : "memory");
}

/// Makes a group of this thread's copies since the last one.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" : : : "memory");
}

/// Waits for all but this thread's latest groups.
template <int kLatest>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kLatest) : "memory");
}

__device__ __forceinline__ uint32_t make_pair(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

__device__ __forceinline__ float first_of(uint32_t pair) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(pair)));
  return value;
}

__device__ __forceinline__ uint32_t subtract_pairs(uint32_t a, uint32_t b) {
  uint32_t pair;
  asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  return pair;
}

__device__ __forceinline__ uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t pair;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  return pair;
}

__device__ __forceinline__ float quick_exp2(float exponent) {
  float value;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(exponent));
  return value;
}

}  // namespace tokenmill::cuda
