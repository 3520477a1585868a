#pragma once

#define TOKENMILL_VECTOR_BYTES 32
#include "backend/cpu/isa/x86.h"

namespace tokenmill::cpu {
namespace {

constexpr int kIntegerPanels = 1;
constexpr int kFloatRows = 6;
constexpr int kRegisters = 16;

TOKENMILL_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}

TOKENMILL_INLINE Floats max(Floats a, Floats b) {
  return _mm256_max_ps(a, b);
}

TOKENMILL_INLINE Floats min(Floats a, Floats b) {
  return _mm256_min_ps(a, b);
}

TOKENMILL_INLINE __m128i load_128(const void* source) {
  return _mm_loadu_si128(static_cast<const __m128i*>(source));
}

TOKENMILL_INLINE __m128i load_64(const void* source) {
  return _mm_loadl_epi64(static_cast<const __m128i*>(source));
}

TOKENMILL_INLINE Ints load_int8(const int8_t* source) {
  return as<Ints>(_mm256_cvtepi8_epi32(load_64(source)));
}

TOKENMILL_INLINE Floats load_halves(const void* source) {
  return _mm256_cvtph_ps(load_128(source));
}

TOKENMILL_INLINE void store_halves(void* target, Floats values) {
  store(target, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

TOKENMILL_INLINE Words look_up(const uint8_t* table, Words codes) {
  return as<Words>(
      _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(table)), as<__m256i>(codes)));
}

TOKENMILL_INLINE void store_block_codes(int8_t* target, const Ints* codes) {
  const __m256i low = _mm256_packs_epi32(as<__m256i>(codes[0]), as<__m256i>(codes[1]));
  const __m256i high = _mm256_packs_epi32(as<__m256i>(codes[2]), as<__m256i>(codes[3]));
  // Packing works within 128-bit halves, which leaves the steps in this order.
  const auto steps = as<Ints>(_mm256_packs_epi16(low, high));
  store(target, __builtin_shufflevector(steps, steps, 0, 4, 1, 5, 2, 6, 3, 7));
}

}  // namespace
}  // namespace tokenmill::cpu
