#pragma once

// AVX-VNNI and AVX-512 intrinsics for a processor that has only AVX2.

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include "backend/emulated_tiles.h"

// The VEX form computes what the EVEX form does.
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32

// Debian 12's SIMDe lacks these conversions, so each is its AVX2 twin applied to both halves.
template <typename Wide, typename Half>
static inline Wide emulated_join(Half low, Half high) {
  const Half halves[2] = {low, high};
  return __builtin_bit_cast(Wide, halves);
}

template <typename Half, typename Wide>
static inline Half emulated_half(Wide value, int index) {
  struct Halves {
    Half each[2];
  };
  return __builtin_bit_cast(Halves, value).each[index];
}

#define EMULATED_BY_HALVES(Wide, Half, convert, value)        \
  emulated_join<Wide>(convert(emulated_half<Half>(value, 0)), \
                      convert(emulated_half<Half>(value, 1)))
#define EMULATED_TO_HALF(value) _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)

#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(value, rounding) \
  EMULATED_BY_HALVES(__m256i, __m256, EMULATED_TO_HALF, value)
#define _mm512_cvtph_ps(value) EMULATED_BY_HALVES(simde__m512, __m128i, _mm256_cvtph_ps, value)

using EmulatedBytes [[gnu::vector_size(16)]] = int8_t;
using EmulatedInts [[gnu::vector_size(64)]] = int32_t;
#define _mm512_cvtepi8_epi32(value) \
  __builtin_convertvector(__builtin_bit_cast(EmulatedBytes, value), EmulatedInts)
#define _mm512_cvtepi32_epi8(value) \
  __builtin_convertvector(__builtin_bit_cast(EmulatedInts, value), EmulatedBytes)
