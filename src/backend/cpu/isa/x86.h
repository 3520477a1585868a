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

/// One of the two operands of a dot product. Four inputs come from a load that repeats them in
/// every lane, and needs no shuffle.
template <int Step, bool TakesInputs>
TOKENMILL_INLINE Ints operand(Words codes, const int8_t* inputs) {
  return TakesInputs ? splat(load<int32_t>(inputs + 4 * Step)) : as<Ints>(codes);
}

}  // namespace
}  // namespace tokenmill::cpu
