#pragma once

#include <arm_neon.h>

#define TOKENMILL_VECTOR_BYTES 16
#include "backend/cpu/kernels/vectors.h"

namespace tokenmill::cpu {
namespace {

constexpr int kIntegerRows = 4;
constexpr int kRotatedRows = 4;
constexpr int kIntegerPanels = 1;
constexpr int kFloatRows = 6;
constexpr int kRegisters = 32;
constexpr bool kSignedCodes = true;
constexpr bool kFusedFma = true;

template <typename Vector>
TOKENMILL_INLINE Vector pinned(Vector value) {
  asm volatile("" : "+w"(value));
  return value;
}

TOKENMILL_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return vfmaq_f32(c, a, b);
}

TOKENMILL_INLINE Floats max(Floats a, Floats b) {
  return vmaxnmq_f32(a, b);
}

TOKENMILL_INLINE Floats min(Floats a, Floats b) {
  return vminnmq_f32(a, b);
}

TOKENMILL_INLINE Ints load_int8(const int8_t* source) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<uint32_t>(source)))));
}

TOKENMILL_INLINE Floats load_halves(const void* source) {
  return vcvt_f32_f16(load<float16x4_t>(source));
}

TOKENMILL_INLINE void store_halves(void* target, Floats values) {
  store(target, vcvt_f16_f32(values));
}

TOKENMILL_INLINE void store_block_codes(int8_t* target, const Ints* codes) {
  TOKENMILL_UNROLL
  for (int i = 0; i < kBlockInputs / kLanes; i += 2) {
    vst1_s8(target + i * kLanes, vmovn_s16(vmovn_high_s32(vmovn_s32(codes[i]), codes[i + 1])));
  }
}

TOKENMILL_INLINE Words look_up(const uint8_t* table, Words codes) {
  return as<Words>(vqtbl1q_u8(load<uint8x16_t>(table), as<uint8x16_t>(codes)));
}

template <int Step, bool UnsignedInputs = false>
TOKENMILL_INLINE Ints dot(Ints sums, Words codes, const int8_t* inputs) {
  // One load serves four steps, which pick their inputs by lane.
  return vdotq_laneq_s32(sums, as<int8x16_t>(codes), load<int8x16_t>(inputs + Step / 4 * 16),
                         Step % 4);
}

}  // namespace
}  // namespace tokenmill::cpu

#include "backend/cpu/isa/wide_sums.h"
