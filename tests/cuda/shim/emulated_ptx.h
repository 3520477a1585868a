#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "backend/cuda/kernels/kernel.h"
#include "fibers.h"

// CUDA's keywords and built-ins, and what kernels/ptx.cuh has, after NVIDIA's PTX ISA manual.
// NOLINTBEGIN(readability-identifier-naming)
#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __syncthreads() ::tokenmill::emulator::barrier(true, __FILE__, __LINE__)
#define __syncwarp() ::tokenmill::emulator::barrier(false, __FILE__, __LINE__)
#define threadIdx (::tokenmill::emulator::place.thread)
#define blockIdx (::tokenmill::emulator::place.block)
#define blockDim (::tokenmill::emulator::place.block_size)
#define gridDim (::tokenmill::emulator::place.grid_size)

namespace tokenmill::emulator {

struct Shuffle {
  uint64_t given;
  uint64_t taken;
  int source;
};

struct Mma {
  float* sums;
  std::array<uint32_t, 4> a;
  std::array<uint32_t, 2> b;
};

void perform_shuffle(void* const* lanes);
void perform_ballot(void* const* lanes);
void perform_mma(void* const* lanes);
const EmulatedKernel* keep(const EmulatedKernel& kernel);

}  // namespace tokenmill::emulator

namespace tokenmill::cuda {

struct alignas(8) uint2 {
  uint32_t x, y;
};

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

struct alignas(8) float2 {
  float x, y;
};

struct alignas(16) float4 {
  float x, y, z, w;
};

inline int __ffs(uint32_t bits) {
  return bits == 0 ? 0 : std::countr_zero(bits) + 1;
}

inline uint32_t __float_as_uint(float value) {
  return std::bit_cast<uint32_t>(value);
}

inline float __uint_as_float(uint32_t bits) {
  return std::bit_cast<float>(bits);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto pick = [&](int i) { return (bytes >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i; };
  return static_cast<uint32_t>(pick(0) | pick(1) | pick(2) | pick(3));
}

inline int atomicAdd(int* target, int value) {
  return (*target += value) - value;
}

template <typename T>
T __shfl_sync(uint32_t /*all_lanes*/, T value, int source) {
  emulator::Shuffle shuffle{0, 0, source};
  std::memcpy(&shuffle.given, &value, sizeof value);
  emulator::meet(emulator::perform_shuffle, &shuffle);
  std::memcpy(&value, &shuffle.taken, sizeof value);
  return value;
}

template <typename T>
T __shfl_xor_sync(uint32_t all_lanes, T value, int mask) {
  return __shfl_sync(all_lanes, value, static_cast<int>(threadIdx.x % kWarp) ^ mask);
}

inline uint32_t __ballot_sync(uint32_t /*all_lanes*/, bool vote) {
  uint32_t votes = vote ? 1 : 0;
  emulator::meet(emulator::perform_ballot, &votes);
  return votes;
}
// NOLINTEND(readability-identifier-naming)

template <typename Args>
using Params = const Args&;

template <typename Args>
Kernel<Args> kernel_of(void (*function)(Params<Args>)) {
  const auto call = [](void (*erased)(), const void* args) {
    reinterpret_cast<void (*)(Params<Args>)>(erased)(*static_cast<const Args*>(args));
  };
  return {emulator::keep({reinterpret_cast<void (*)()>(function), call, sizeof(Args)})};
}

inline char* shared_memory() {
  return emulator::place.shared;
}

inline void mma(float (&sums)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                uint32_t b1) {
  emulator::Mma operands{sums, {a0, a1, a2, a3}, {b0, b1}};
  emulator::meet(emulator::perform_mma, &operands);
}

inline void copy_16_async(void* target, const void* source, bool wanted) {
  emulator::start_copy(target, source, 16, wanted);
}

inline void copy_4_async(void* target, const void* source) {
  emulator::start_copy(target, source, 4, true);
}

using emulator::commit_copies;

template <int kLatest>
void wait_for_copies() {
  emulator::wait_for_copies(kLatest);
}

uint32_t make_pair(float first, float second);
float first_of(uint32_t pair);
uint32_t subtract_pairs(uint32_t a, uint32_t b);
uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c);

inline float quick_exp2(float exponent) {
  return exponent < -126 ? 0 : exp2f(exponent);
}

}  // namespace tokenmill::cuda
