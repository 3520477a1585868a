#include "backend/rotated_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tokenmill {
namespace {

constexpr int kLaneValues = kRotatedInputs / 2;

/// Levels are searched in 16-bit fixed point, of which any processor takes eight at a time.
constexpr int kUnit = 64;

/// Defined for any input, and vectorised without SSE4.1.
int16_t nearest_short(float value) {
  return static_cast<int16_t>(std::bit_cast<uint32_t>(value + 0x1.8p23F));
}

void apply_signs(std::span<float> part, size_t first_sign) {
  const float factor = 1 / std::sqrt(static_cast<float>(part.size()));
  for (size_t i = 0; i < part.size(); ++i) {
    part[i] *= factor * static_cast<float>(kRotationSigns[(first_sign + i) % kSignPeriod]);
  }
}

void apply_hadamard(std::span<float> part) {
  for (size_t distance = 1; distance < part.size(); distance *= 2) {
    for (size_t first = 0; first < part.size(); first += 2 * distance) {
      for (size_t i = first; i < first + distance; ++i) {
        const float difference = part[i] - part[i + distance];
        part[i] += part[i + distance];
        part[i + distance] = difference;
      }
    }
  }
}

/// The levels of one lane's 4-bit codes.
struct LevelGrid {
  constexpr LevelGrid() = default;
  explicit constexpr LevelGrid(int sub_scale)
      : step(sub_scale % 16 + 1),
        offset(sub_scale / 16 * kOffsetStep + kLeastOffset),
        least(std::max(0, 8 - (128 + offset) / step)),
        most(std::min(15, 8 + (127 - offset) / step)),
        first(level(0) * kUnit),
        width(step * kUnit),
        inverse(16384 / step) {}

  constexpr int level(int code) const { return (code - 8) * step + offset; }

  int16_t nearest_code(int16_t value) const {
    const auto above = static_cast<int16_t>(value - first);
    const auto sixteenths = static_cast<int16_t>(above * inverse >> 16);
    const auto code = static_cast<int16_t>(static_cast<int16_t>(sixteenths + 8) >> 4);
    const int16_t raised = code < least ? least : code;
    return raised > most ? most : raised;
  }

  int squared_error(const int16_t* values) const {
    int sum = 0;
#pragma GCC unroll 4
    for (int i = 0; i < kLaneValues; ++i) {
      const auto error = static_cast<int16_t>(values[i] - first - nearest_code(values[i]) * width);
      sum += error * error;
    }
    return sum;
  }

  int16_t step = 0;
  int16_t offset = 0;
  int16_t least = 0;  ///< The codes whose levels fit a byte.
  int16_t most = 0;
  int16_t first = 0;  ///< In fixed point, as is the next.
  int16_t width = 0;
  int16_t inverse = 0;
};

constexpr std::array<LevelGrid, 256> kLevelGrids = [] {
  std::array<LevelGrid, 256> grids;
  for (int sub_scale = 0; sub_scale < 256; ++sub_scale) grids[sub_scale] = LevelGrid(sub_scale);
  return grids;
}();

/// Tries the two offsets around the middle of the values, each with the two steps that nearly reach
/// their ends.
uint8_t best_sub_scale(const int16_t* values) {
  int16_t low = values[0];
  int16_t high = values[0];
#pragma GCC unroll 4
  for (int i = 0; i < kLaneValues; ++i) {
    low = values[i] < low ? values[i] : low;
    high = values[i] > high ? values[i] : high;
  }
  const int middle = (8 * high + 7 * low) / 15 - kLeastOffset * kUnit;
  const int below = std::clamp(middle / (kOffsetStep * kUnit), 0, 14);
  // The error above the sub-scale, so that choosing takes no branch.
  int64_t best = std::numeric_limits<int64_t>::max();
  for (int field = below; field <= below + 1; ++field) {
    const int offset = (field * kOffsetStep + kLeastOffset) * kUnit;
    const int reach = std::max(2 * (high - offset) / 15, 2 * (offset - low) / 17);
    const int first = field * 16 + std::clamp(reach / kUnit, 1, 15) - 1;
    for (int sub_scale = first; sub_scale <= first + 1; ++sub_scale) {
      best = std::min(best, int64_t{kLevelGrids[sub_scale].squared_error(values)} << 8 | sub_scale);
    }
  }
  return static_cast<uint8_t>(best);
}

}  // namespace

void rotate_row(std::span<float> row) {
  const size_t size = std::bit_floor(row.size());
  apply_signs(row.first(size), 0);
  apply_hadamard(row.first(size));
  if (size == row.size()) return;
  apply_signs(row.last(size), kSecondSigns);
  apply_hadamard(row.last(size));
}

void unrotate_row(std::span<float> row, const float* factors) {
  const size_t size = std::bit_floor(row.size());
  if (size != row.size()) {
    apply_hadamard(row.last(size));
    apply_signs(row.last(size), kSecondSigns);
  }
  apply_hadamard(row.first(size));
  apply_signs(row.first(size), 0);
  for (size_t i = 0; i < row.size(); ++i) row[i] *= factors[i];
}

float rotated_scale(DType type, std::span<const float> rest) {
  const std::span group = rest.first(std::min<size_t>(rest.size(), kRotatedGroup));
  // As integers, so that the loop is vectorised and a NaN is the greatest.
  int32_t bits = 0;
  for (const float value : group) bits = std::max(bits, std::bit_cast<int32_t>(value) & 0x7fffffff);
  const auto greatest = std::bit_cast<float>(bits);
  if (type == DType::rotated_int4 || !(greatest > 0x1p-100F)) return greatest / 127;
  const float inverse = 1 / greatest;
  float greatest_square = 0;
  for (size_t first = 0; first < group.size(); first += kRotatedInputs / 2) {
    using Quad = float __attribute__((vector_size(16)));
    Quad squares{};
    for (size_t i = first; i < first + kRotatedInputs / 2; i += 4) {
      const Quad part = Quad{group[i], group[i + 1], group[i + 2], group[i + 3]} * inverse;
      squares += part * part;
    }
    greatest_square = std::max({greatest_square, squares[0] + squares[1], squares[2] + squares[3]});
  }
  // Rounding 16 values adds up to 2 to their norm.
  return greatest * std::max(1.0F / 127, std::sqrt(greatest_square) / (kMaxLaneNorm - 2));
}

RotatedBlock quantize_rotated(DType type, const float* values, float scale) {
  const float inverse = scale > 0x1p-107F ? 1 / scale : 0;
  RotatedBlock block{};
  if (type == DType::rotated_int8) {
    for (int i = 0; i < kRotatedInputs; ++i) {
      block.codes[i] = static_cast<uint8_t>(nearest_short(values[i] * inverse) + 128);
    }
    return block;
  }
  std::array<int16_t, kRotatedInputs> fixed;
  for (int i = 0; i < kRotatedInputs; ++i) fixed[i] = nearest_short(values[i] * inverse * kUnit);
  // Lanes take turns in pairs, which move as one value so that these loops are vectorised too.
  const auto pairs = std::bit_cast<std::array<uint32_t, kLaneValues>>(fixed);
  std::array<std::array<uint32_t, kLaneValues / 2>, 2> lanes;
  for (int i = 0; i < kLaneValues / 2; ++i) {
    lanes[0][i] = pairs[2 * i];
    lanes[1][i] = pairs[2 * i + 1];
  }
  const auto own = std::bit_cast<std::array<std::array<int16_t, kLaneValues>, 2>>(lanes);
  block.sub_scales = {best_sub_scale(own[0].data()), best_sub_scale(own[1].data())};
  std::array<std::array<uint8_t, kLaneValues>, 2> codes;
  for (int lane = 0; lane < 2; ++lane) {
    const LevelGrid grid = kLevelGrids[block.sub_scales[lane]];
#pragma GCC unroll 2
    for (int i = 0; i < kLaneValues; ++i)
      codes[lane][i] = static_cast<uint8_t>(grid.nearest_code(own[lane][i]));
  }
  const auto code_pairs =
      std::bit_cast<std::array<std::array<uint16_t, kLaneValues / 2>, 2>>(codes);
  std::array<uint16_t, kLaneValues> merged;
  for (int i = 0; i < kLaneValues / 2; ++i) {
    merged[2 * i] = code_pairs[0][i];
    merged[2 * i + 1] = code_pairs[1][i];
  }
  block.codes = std::bit_cast<decltype(block.codes)>(merged);
  return block;
}

void dequantize_rotated(DType type, const RotatedBlock& block, float scale, float* values) {
  for (int i = 0; i < kRotatedInputs; ++i) {
    const int level = type == DType::rotated_int8
                          ? block.codes[i] - 128
                          : kLevelGrids[block.sub_scales[lane_of(i)]].level(block.codes[i]);
    values[i] = scale * static_cast<float>(level);
  }
}

}  // namespace tokenmill
