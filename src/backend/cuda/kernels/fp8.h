#pragma once

#include <cstring>

#include "backend/cuda/kernels/kernel.h"

namespace tokenmill::cuda {

inline constexpr float kMaxFp8 = 448;

/// E4M3, rounded to nearest even and saturating. In integers, since sm_80 has no such instruction.
HOST_AND_DEVICE uint32_t to_fp8(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, 4);
  const uint32_t sign = bits >> 24 & 0x80U;
  const uint32_t magnitude = bits & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return 0x7fU;
  if (magnitude >= 0x43e00000U) return sign | 0x7eU;
  if (magnitude < 0x3c800000U) {
    // Floats next to 2^14 are spaced like the subnormal codes, so the addition does the rounding.
    const float rounded = (value < 0 ? -value : value) + 0x1p14F;
    memcpy(&bits, &rounded, 4);
    return sign | (bits & 0xfU);
  }
  return sign | (((magnitude + 0x7ffffU + (magnitude >> 20 & 1U)) >> 20) - (120U << 3));
}

}  // namespace tokenmill::cuda
