#pragma once

#include <cstdint>

// The bit layouts that panel_layout.h describes, on a 32-bit word or on a vector of them.

namespace tokenmill::cpu {

constexpr uint32_t in_every_byte(uint32_t value) {
  return value * 0x01010101U;
}

/// In a plane of single bits. One shift brings two steps to the same place in a byte's nibbles.
constexpr int bit_of_step(int step) {
  return step / 2 + step % 2 * 4;
}

/// The codes of a step, one to a byte. `plane(i)` reads a word or vector of plane i.
template <typename ReadPlane>
[[gnu::always_inline]] inline auto unpack_step(int bits, int step, const ReadPlane& plane) {
  if (bits == 8) return plane(step);
  if (bits == 1) return plane(0) >> bit_of_step(step) & in_every_byte(1);
  if (bits == 6) {
    const int first = step / 4 * 3;
    if (step % 4 != 3) return plane(first + step % 4) & in_every_byte(0x3f);
    return (plane(first) >> 6 & in_every_byte(0x03)) |
           (plane(first + 1) >> 4 & in_every_byte(0x0c)) |
           (plane(first + 2) >> 2 & in_every_byte(0x30));
  }
  const int low_bits = bits & ~1;
  const int per_plane = 8 / low_bits;
  const auto low = plane(step / per_plane) >> (step % per_plane * low_bits) &
                   in_every_byte((1U << low_bits) - 1);
  if (bits == low_bits) return low;
  const auto top =
      step < low_bits ? plane(low_bits) << (low_bits - step) : plane(low_bits) >> (step - low_bits);
  return low | (top & in_every_byte(1U << low_bits));
}

/// The inverse: a word of plane `plane`, where `step(s)` reads a word of the codes of step s.
template <typename ReadStep>
[[gnu::always_inline]] inline uint32_t pack_plane(int bits, int plane, const ReadStep& step) {
  if (bits == 8) return step(plane);
  if (bits == 6) {
    const int first = plane / 3 * 4;
    const int index = plane % 3;
    return step(first + index) | (step(first + 3) << (6 - 2 * index) & in_every_byte(0xc0));
  }
  uint32_t word = 0;
  if (bits == 1) {
    for (int s = 0; s < 8; ++s) word |= step(s) << bit_of_step(s);
    return word;
  }
  const int low_bits = bits & ~1;
  const int per_plane = 8 / low_bits;
  if (plane < low_bits) {
    for (int i = 0; i < per_plane; ++i) {
      word |= (step(plane * per_plane + i) & in_every_byte((1U << low_bits) - 1)) << i * low_bits;
    }
  } else {
    for (int s = 0; s < 8; ++s) word |= (step(s) >> low_bits & in_every_byte(1)) << s;
  }
  return word;
}

}  // namespace tokenmill::cpu
