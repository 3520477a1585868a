#include "emulated_ptx.h"

#include <immintrin.h>

#include <map>
#include <mutex>

// By function, so that the library's inline code, which all files share, needs no such
// instructions.
#define WITH_F16C __attribute__((target("avx,f16c")))

namespace tokenmill::cuda {
namespace {

WITH_F16C __m128 widen(uint64_t halves) {
  return _mm_cvtph_ps(_mm_cvtsi64_si128(static_cast<int64_t>(halves)));
}

WITH_F16C uint32_t narrow(__m128 values) {
  return _mm_cvtsi128_si32(_mm_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace

WITH_F16C uint32_t make_pair(float first, float second) {
  return narrow(_mm_setr_ps(first, second, 0, 0));
}

WITH_F16C float first_of(uint32_t pair) {
  return widen(pair)[0];
}

WITH_F16C uint32_t subtract_pairs(uint32_t a, uint32_t b) {
  return narrow(widen(a) - widen(b));
}

WITH_F16C uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
  return narrow(widen(a) * widen(b) + widen(c));
}

}  // namespace tokenmill::cuda

namespace tokenmill::emulator {

void perform_shuffle(void* const* lanes) {
  for (int lane = 0; lane < cuda::kWarp; ++lane) {
    auto& own = *static_cast<Shuffle*>(lanes[lane]);
    own.taken = static_cast<const Shuffle*>(lanes[own.source % cuda::kWarp])->given;
  }
}

void perform_ballot(void* const* lanes) {
  uint32_t votes = 0;
  for (int lane = 0; lane < cuda::kWarp; ++lane) {
    votes |= *static_cast<const uint32_t*>(lanes[lane]) << lane;
  }
  for (int lane = 0; lane < cuda::kWarp; ++lane) *static_cast<uint32_t*>(lanes[lane]) = votes;
}

// "Matrix Fragments for mma.m16n8k16 with floating point type", in the manual's own terms.
WITH_F16C void perform_mma(void* const* lanes) {
  float a[16][16];
  __m256 b[16];
  __m256 c[16];
  for (int lane = 0; lane < cuda::kWarp; ++lane) {
    const auto& own = *static_cast<const Mma*>(lanes[lane]);
    const int group = lane >> 2;
    const int in_group = lane % 4;
    const __m256 a_elements = _mm256_cvtph_ps(std::bit_cast<__m128i>(own.a));
    const __m128 b_elements = cuda::widen(std::bit_cast<uint64_t>(own.b));
    for (int i = 0; i < 8; ++i) {
      const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      a[row][in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = a_elements[i];
    }
    for (int i = 0; i < 4; ++i) {
      b[in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = b_elements[i];
      c[i < 2 ? group : group + 8][in_group * 2 + (i & 1)] = own.sums[i];
    }
  }
  for (int k = 0; k < 16; ++k) {
    for (int row = 0; row < 16; ++row) c[row] += a[row][k] * b[k];
  }
  for (int lane = 0; lane < cuda::kWarp; ++lane) {
    float* sums = static_cast<const Mma*>(lanes[lane])->sums;
    for (int i = 0; i < 4; ++i) sums[i] = c[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
  }
}

const EmulatedKernel* keep(const EmulatedKernel& kernel) {
  static std::mutex mutex;
  static std::map<void (*)(), EmulatedKernel> kernels;
  const std::lock_guard lock(mutex);
  return &kernels.try_emplace(kernel.function, kernel).first->second;
}

}  // namespace tokenmill::emulator
