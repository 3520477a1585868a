#pragma once

// Tests run the instruction sets that their machine lacks through SIMDe.
#ifdef TOKENMILL_EMULATED
#include "backend/emulated_x86.h"
#else
#include <immintrin.h>
#endif

#include "backend/cpu/kernels/vectors.h"

namespace tokenmill::cpu {
namespace {

constexpr bool kSignedCodes = false;
constexpr bool kFusedFma = true;

template <typename Vector>
TOKENMILL_INLINE Vector pinned(Vector value) {
#ifndef TOKENMILL_EMULATED
  asm volatile("" : "+v"(value));
#endif
  return value;
}

/// Loads that repeat a value, and blends, need no shuffle port. The gather instructions are slower
/// on AMD's processors, and on those of Intel's that have the microcode against Downfall.
template <typename Number>
TOKENMILL_INLINE __m256i gather_eight(const uint32_t* table, const std::byte* numbers) {
  const auto entry = [&](int lane) TOKENMILL_INLINE_LAMBDA {
    return _mm256_set1_epi32(static_cast<int>(table[load<Number>(numbers + 4 * lane)]));
  };
  const auto four = [&](int first) TOKENMILL_INLINE_LAMBDA {
    return _mm256_blend_epi32(_mm256_blend_epi32(entry(first), entry(first + 1), 0xaa),
                              _mm256_blend_epi32(entry(first + 2), entry(first + 3), 0xaa), 0xcc);
  };
  return _mm256_blend_epi32(four(0), four(4), 0xf0);
}

/// One of the two operands of a dot product. Four inputs come from a load that repeats them in
/// every lane, and needs no shuffle.
template <int Step, bool TakesInputs>
TOKENMILL_INLINE Ints operand(Words codes, const int8_t* inputs) {
  return TakesInputs ? splat(load<int32_t>(inputs + 4 * Step)) : as<Ints>(codes);
}

}  // namespace
}  // namespace tokenmill::cpu
