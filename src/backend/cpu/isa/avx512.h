#pragma once

#define TOKENMILL_VECTOR_BYTES 64
#include "backend/cpu/isa/x86.h"

namespace tokenmill::cpu {
namespace {

// One vector spans a panel, so tiles take several panels for fewer loads a product.
constexpr int kIntegerRows = 3;
constexpr int kRotatedRows = 6;
constexpr int kIntegerPanels = 4;
constexpr int kFloatRows = 12;
constexpr int kRegisters = 32;

TOKENMILL_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}

TOKENMILL_INLINE Floats max(Floats a, Floats b) {
  return _mm512_max_ps(a, b);
}

TOKENMILL_INLINE Floats min(Floats a, Floats b) {
  return _mm512_min_ps(a, b);
}

TOKENMILL_INLINE Ints load_int8(const int8_t* source) {
  return as<Ints>(_mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source))));
}

TOKENMILL_INLINE Floats load_halves(const void* source) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i*>(source)));
}

TOKENMILL_INLINE void store_halves(void* target, Floats values) {
  store(target, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

TOKENMILL_INLINE void store_block_codes(int8_t* target, const Ints* codes) {
  store(target, _mm512_cvtepi32_epi8(as<__m512i>(codes[0])));
  store(target + kLanes, _mm512_cvtepi32_epi8(as<__m512i>(codes[1])));
}

TOKENMILL_INLINE Words look_up(const uint8_t* table, Words codes) {
  return as<Words>(
      _mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), as<__m512i>(codes)));
}

template <int Step, bool UnsignedInputs = false>
TOKENMILL_INLINE Ints dot(Ints sums, Words codes, const int8_t* inputs) {
  const auto from_zero = as<__m512i>(operand<Step, UnsignedInputs>(codes, inputs));
  const auto with_sign = as<__m512i>(operand<Step, !UnsignedInputs>(codes, inputs));
  return as<Ints>(_mm512_dpbusd_epi32(as<__m512i>(sums), from_zero, with_sign));
}

}  // namespace
}  // namespace tokenmill::cpu

#include "backend/cpu/isa/wide_sums.h"
