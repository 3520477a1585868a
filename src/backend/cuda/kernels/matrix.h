#pragma once

#include <cstddef>

#include "backend/cuda/kernels/kernel.h"

namespace tokenmill::cuda {

/// How a matrix lies on the GPU: one output's codes after another's, and
///   weight = output's scale * (group's scale * level(code) + group's offset).
enum class WeightFormat : int32_t {
  nibbles,  ///< The level is the code less `zero`. A word has inputs 0, 2, 4, 6, 1, 3, 5, 7.
  bytes,    ///< The level is the code less 128.
  fp8,      ///< The level is an E4M3 code's value over 256.
  halves,   ///< fp16, without groups.
  fp4,      ///< The level is an E2M1 code's value over 2^14. Codes lie as nibbles do.
};

HOST_AND_DEVICE constexpr int bits_of(WeightFormat format) {
  if (format == WeightFormat::halves) return 16;
  return format == WeightFormat::nibbles || format == WeightFormat::fp4 ? 4 : 8;
}

// Zeros pad a matrix to multiples of these.
inline constexpr int kInputStep = 128;
inline constexpr int kOutputStep = 16;

/// The `group_shift` of a matrix with one group for each output.
inline constexpr int kWholeRowShift = 30;

BEGIN_ARGUMENTS
struct MatrixView {
  const uint8_t* codes;
  const uint32_t* groups;  ///< Scale and offset, as a pair of fp16.
  const float* scales;
  int32_t outputs;  ///< Padded, as is the next.
  int32_t inputs;
  int16_t group_shift;  ///< A group is 2 to this power inputs, and at least 16.
  int16_t zero;         ///< The code of level 0.
  WeightFormat format;

  HOST_AND_DEVICE size_t row_bytes() const {
    return static_cast<size_t>(inputs) / 8 * bits_of(format);
  }

  HOST_AND_DEVICE size_t row_groups() const {
    return format == WeightFormat::halves ? 0 : ((inputs - 1) >> group_shift) + 1;
  }
};
END_ARGUMENTS

HOST_AND_DEVICE int nibble_shift(int input) {
  return input % 2 * 16 + input % 8 / 2 * 4;
}

/// The levels, in fp16, of the E2M1 codes in bits 0 to 3 and 16 to 19.
HOST_AND_DEVICE uint32_t fp4_levels(uint32_t codes) {
  return (codes & 0x00080008U) << 12 | (codes & 0x00070007U) << 9;
}

}  // namespace tokenmill::cuda
