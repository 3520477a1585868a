#include "backend/cpu/isa/x86_256.h"

namespace tokenmill::cpu {
namespace {

// Widening costs as much as multiplying here, so sums stay in 16 bits for as long as they fit.
constexpr bool kNarrowSums = true;

constexpr int kIntegerRows = 4;
constexpr int kRotatedRows = 4;

template <int Step, bool UnsignedInputs = false>
TOKENMILL_INLINE Ints dot(Ints sums, Words codes, const int8_t* inputs) {
  const auto from_zero = as<__m256i>(operand<Step, UnsignedInputs>(codes, inputs));
  const auto with_sign = as<__m256i>(operand<Step, !UnsignedInputs>(codes, inputs));
  const __m256i products = _mm256_maddubs_epi16(from_zero, with_sign);
  return as<Ints>(as<Shorts>(sums) + as<Shorts>(products));
}

TOKENMILL_INLINE Ints widen(Ints sums, Ints factors = splat(0x00010001)) {
  return as<Ints>(_mm256_madd_epi16(as<__m256i>(sums), as<__m256i>(factors)));
}

TOKENMILL_INLINE Ints load_factors(const int8_t* factors) {
  const __m128i bytes = load_64(factors);
  return as<Ints>(_mm256_cvtepi8_epi16(_mm_unpacklo_epi8(bytes, bytes)));
}

}  // namespace
}  // namespace tokenmill::cpu

#include "backend/cpu/kernels/table.h"

constinit const tokenmill::cpu::Kernels tokenmill::cpu::kAvx2Kernels = kernel_table("avx2");
