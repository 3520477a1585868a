#pragma once

#include "backend/cuda/kernels/device.cuh"
#include "backend/cuda/kernels/sampling.h"

namespace tokenmill::cuda {

/// The same as on the host (engine/draw_noise.h).
class Delays {
 public:
  __device__ explicit Delays(uint64_t key) : key_(key) {}

  __device__ __forceinline__ double of(int token) const {
    const uint64_t bits = mix(key_, token / kRun);
    const double shortest = exponential(bits) / kRun;
    const auto offset = static_cast<uint64_t>(token % kRun);
    return offset == bits % kRun ? shortest : shortest + exponential(mix(bits, offset));
  }

  /// A little under the delay, without double precision.
  __device__ __forceinline__ float bound(int token) const {
    const uint64_t bits = mix(key_, token / kRun);
    const auto offset = static_cast<uint64_t>(token % kRun);
    return uniform(bits) / kRun + (offset == bits % kRun ? 0 : uniform(mix(bits, offset)));
  }

  __device__ __forceinline__ float bound_of_run(int run) const {
    return uniform(mix(key_, run)) / kRun;
  }

 private:
  static constexpr int kRun = kRunTokens;

  __device__ __forceinline__ static float uniform(uint64_t bits) {
    return static_cast<float>(static_cast<uint32_t>(bits >> 40)) * 0x1p-24F;
  }

  __device__ __forceinline__ static uint64_t mix(uint64_t state, uint64_t value) {
    uint64_t bits = state + (value + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  __device__ __forceinline__ static double exponential(uint64_t bits) {
    return -log1p(-(static_cast<double>(bits >> 12) + 0.5) * 0x1p-52);
  }

  uint64_t key_;
};

}  // namespace tokenmill::cuda
