#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "formats/dtype.h"

// The two rotated types. Weights and inputs go through the same orthogonal transform, which changes
// no product and spreads outliers over the whole row. A scale then serves 256 values of either,
// eight times as many as without, and a product is integer for that long.

namespace tokenmill {

/// A row is whole blocks of this many values.
inline constexpr int kRotatedInputs = 64;

/// Values that share a scale. A row's last group may be short.
inline constexpr int kRotatedGroup = 256;

/// Of every four inputs, the first two are in a block's lane 0 and the others in lane 1. Processors
/// that multiply into 16-bit sums keep one for each lane.
constexpr int lane_of(int input) {
  return input / 2 % 2;
}

/// With 8 bits, the most that the 16 levels of a lane in half a block have as a Euclidean norm. It
/// costs little, and lets a 16-bit sum take twice as many products as their range alone would.
inline constexpr int kMaxLaneNorm = 208;

/// With 4 bits, each lane of a block has a byte of two fields, and
///   level = (code - 8) * (low field + 1) + high field * kOffsetStep + kLeastOffset,
/// which always fits a signed byte.
inline constexpr int kOffsetStep = 4;
inline constexpr int kLeastOffset = -26;

/// The rotation multiplies the first bit_floor(size) values by random signs and a Hadamard matrix,
/// and then, unless that was all of them, as many at the end. Signs repeat with this period.
inline constexpr int kSignPeriod = 4096;

/// The second pass starts this far into the signs.
inline constexpr int kSecondSigns = kSignPeriod / 2;

constexpr std::array<int8_t, kSignPeriod> kRotationSigns = [] {
  std::array<int8_t, kSignPeriod> signs{};
  uint64_t state = 1;
  for (int8_t& sign : signs) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    sign = state >> 63 != 0 ? -1 : 1;
  }
  return signs;
}();

/// The plain forms. The kernels' rotation gives the same bits.
void rotate_row(std::span<float> row);
/// Also multiplies by the factors that smoothing divided the weights by.
void unrotate_row(std::span<float> row, const float* factors);

/// value = the group's scale * level, where an 8-bit level is its code less 128.
struct RotatedBlock {
  std::array<uint8_t, kRotatedInputs> codes;
  std::array<uint8_t, 2> sub_scales;  ///< For each lane.
};

/// These three take and give rotated values. The scale is of the group that starts the rest of a
/// row.
float rotated_scale(DType type, std::span<const float> rest);
RotatedBlock quantize_rotated(DType type, const float* values, float scale);
void dequantize_rotated(DType type, const RotatedBlock& block, float scale, float* values);

}  // namespace tokenmill
