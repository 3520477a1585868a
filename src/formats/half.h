#pragma once

#include <bit>
#include <cstdint>

namespace tokenmill {

inline constexpr float kMaxHalf = 65504;

inline float bf16_to_float(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

/// Without its sign. The code 127, which E4M3 keeps for NaN, gives 480.
inline float e4m3_magnitude(uint8_t bits) {
  const uint32_t magnitude = bits & 0x7fU;
  if (magnitude < 8) return static_cast<float>(magnitude) * 0x1p-9F;
  return std::bit_cast<float>((magnitude << 20) + (120U << 23));
}

inline float half_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  if ((bits & 0x7c00U) == 0x7c00U) return std::bit_cast<float>(sign | magnitude | 0x7f800000U);
  // Multiplying moves the exponent's bias from 15 to 127 and normalises subnormals on the way.
  return std::bit_cast<float>(sign | magnitude) * 0x1p112F;
}

/// Rounds to nearest, ties to even.
inline uint16_t float_to_half(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000U;
  const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7fffffffU;
  const auto size = std::bit_cast<float>(magnitude);
  if (magnitude > 0x7f800000U) return sign | 0x7e00U;
  if (size >= 65520) return sign | 0x7c00U;
  // Floats next to 0.5 are spaced like subnormal halves, so the addition does the rounding.
  if (size < 0x1p-14F) return sign | (std::bit_cast<uint32_t>(size + 0.5F) & 0x7ffU);
  const uint32_t rounded = magnitude + 0xfffU + (magnitude >> 13 & 1U);
  return sign | ((rounded >> 13) - (112U << 10));
}

}  // namespace tokenmill
