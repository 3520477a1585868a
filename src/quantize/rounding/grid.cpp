#include "quantize/rounding/grid.h"

#include <algorithm>

namespace tokenmill::quantize {
namespace {

void add_even_trials(float first, float last, int count, std::vector<Grid::Overhang>& trials) {
  for (int i = 0; i < count; ++i) {
    trials.push_back({first + (last - first) * static_cast<float>(i) / (count - 1.0F), 0});
  }
}

}  // namespace

Grid::Grid(DType stored) : type(stored), block(info(stored).block_values) {
  const QuantScheme scheme = quant_scheme(type);
  run = scheme.sub_values != 0 ? scheme.sub_values : block;
  has_offset = scheme.has_offset;
  lowest = static_cast<float>(-scheme.zero);
  highest = static_cast<float>((1 << scheme.bits) - 1 - scheme.zero);
  // Kernels negate 8-bit weights, which -128 does not survive.
  if (type == DType::q8_0) lowest = -127;
  is_uneven = scheme.levels == Levels::iq4;
  if (is_uneven) {
    lowest = kUnevenLevels.front();
    highest = kUnevenLevels.back();
  }
  if (block > run) {
    const float factors = type == DType::q6_k ? 256 : type == DType::q2_k ? 16 : 64;
    least_factor = has_offset ? 0 : -factors / 2;
    greatest_factor = least_factor + factors - 1;
  }
  if (has_offset) {
    // With few levels it pays to clip more.
    const float middle = scheme.bits == 2 ? 0.3F : 0.1F;
    constexpr std::array kShifts = {0.0F, -0.2F, 0.2F, -0.4F, 0.4F};
    for (const float low : kShifts) {
      for (const float high : kShifts) trials.push_back({middle + low, middle + high});
    }
    return;
  }
  trials.push_back({0, 0});
  if (is_uneven) {
    // The two sides differ, so the greatest magnitude is tried on each.
    add_even_trials(-24, 16, 9, trials);
    add_even_trials(lowest - highest - 14, lowest - highest + 14, 6, trials);
    return;
  }
  // Fine grids can afford to leave levels unused for a scale that happens to fit.
  if (scheme.bits == 8) add_even_trials(-12, -1.5F, 7, trials);
  if (scheme.bits == 6) add_even_trials(-6, 0.8F, 18, trials);
  if (scheme.bits == 5) add_even_trials(-2.6F, 1, 18, trials);
  if (scheme.bits <= 4) add_even_trials(-1.3F, 1.1F, 16, trials);
}

uint8_t Grid::code(float level) const {
  if (!is_uneven) return static_cast<uint8_t>(level + static_cast<float>(quant_scheme(type).zero));
  return static_cast<uint8_t>(std::ranges::count_if(
      kUnevenLevels, [own = static_cast<int8_t>(level)](int8_t other) { return other < own; }));
}

}  // namespace tokenmill::quantize
