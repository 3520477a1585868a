#include "backend/cpu/isa/x86_256.h"

namespace tokenmill::cpu {
namespace {

constexpr int kIntegerRows = 4;
constexpr int kRotatedRows = 6;

template <int Step, bool UnsignedInputs = false>
TOKENMILL_INLINE Ints dot(Ints sums, Words codes, const int8_t* inputs) {
  const auto from_zero = as<__m256i>(operand<Step, UnsignedInputs>(codes, inputs));
  const auto with_sign = as<__m256i>(operand<Step, !UnsignedInputs>(codes, inputs));
  return as<Ints>(_mm256_dpbusd_avx_epi32(as<__m256i>(sums), from_zero, with_sign));
}

}  // namespace
}  // namespace tokenmill::cpu

#include "backend/cpu/isa/wide_sums.h"
#include "backend/cpu/kernels/table.h"

constinit const tokenmill::cpu::Kernels tokenmill::cpu::kAvxVnniKernels = kernel_table("avx-vnni");
