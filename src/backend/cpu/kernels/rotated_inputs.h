#pragma once

#include "backend/cpu/kernels/integer_tile.h"

// Rounds rotated activations to eight bits, a group of one row at a time. Queries are rounded in
// the same way.

namespace tokenmill::cpu {
namespace {

template <bool Narrow>
struct RotatedInputGroup {
  int8_t codes[kRotatedGroup];
  float scale;
  int32_t seed;  ///< What a sum starts from, which takes off the 128 that weights are raised by.
  int8_t padding[56];  ///< To whole cache lines, which a tile of AMX loads fastest.
};

/// A 16-bit sum runs over half a block of 8-bit weights, or a whole one of 4-bit weights.
template <>
struct RotatedInputGroup<true> {
  int8_t codes[kRotatedGroup];
  float scale;
  struct {
    int32_t seeds;  ///< What the sum's two lanes start from; with 4 bits, the sums of their codes.
    int32_t factors;  ///< Their multiples of the scale, with 8 bits.
  } sums[kRotatedGroup / kBlockInputs];
};

using RotatedInputs = RotatedInputGroup<kNarrowSums>;

/// Compared as integers, so that a NaN is the greatest.
TOKENMILL_INLINE float greatest_magnitude(const float* values, int count) {
  const auto greater = [](Ints a, Ints b) TOKENMILL_INLINE_LAMBDA { return a > b ? a : b; };
  Ints bits = splat(as<int32_t>(kLeastScale));
  for (int i = 0; i < count; i += kLanes) {
    bits = greater(as<Ints>(magnitude(load_first(values + i, count - i))), bits);
  }
  unroll<__builtin_ctz(kLanes)>(
      [&](auto level) TOKENMILL_INLINE_LAMBDA { bits = greater(swapped<1 << level>(bits), bits); });
  return as<float>(bits[0]);
}

/// With 16-bit sums, one multiply saturates unless its pair of inputs sums to 128 at most, and a
/// lane wraps unless the norms of its inputs and its weights multiply to under 2^15. This gives
/// each lane of a sum the least whole step that keeps both bounds, which widening applies for free.
template <int Vectors>
TOKENMILL_INLINE Ints lane_factors(const Floats (&values)[Vectors]) {
  constexpr float kNormBound = 32767.0F / kMaxLaneNorm - 2;  // Rounding adds up to 2.
  Floats pairs = {};
  Floats squares = {};
  TOKENMILL_UNROLL
  for (int i = 0; i < Vectors; ++i) {
    pairs = max(max(magnitude(values[i]), magnitude(values[i] + swapped<1>(values[i]))), pairs);
    squares = fma(values[i], values[i], squares);
  }
  return nearest(max(max_per_narrow_lane(pairs) * (1.0F / 127),
                     square_root(sum_per_narrow_lane(squares)) * (1 / kNormBound)) +
                 0.51F);
}

/// What the greatest of `count` values is scaled to before lane_factors(). A lane's factor is at
/// most that / 55 for each eight of its values, so all sum to under 2^16 and no widened sum wraps.
constexpr float bounded_range(int count) {
  return 55.0F * 60000 * 8 / static_cast<float>(count);
}

/// One step for a whole group.
template <typename Group>
void prepare_evenly(const float* row, int count, std::byte* prepared, int rows) {
  // A 16-bit sum takes 32 codes of up to 15. The coarser inputs add 3% to the weights' own error.
  constexpr float kRange = kNarrowSums ? 68 : 127;
  for (auto* group = reinterpret_cast<Group*>(prepared); count > 0;
       count -= kRotatedGroup, group += rows) {
    const int length = least(count, kRotatedGroup);
    const float greatest = greatest_magnitude(row, length);
    const float inverse = kRange / greatest;
    group->scale = greatest / kRange;
    Ints sums = {};
    for (int first = 0; first < length; first += kBlockInputs) {
      Ints codes[kBlockVectors];
      TOKENMILL_UNROLL
      for (Ints& code : codes) {
        code = nearest(load(row) * inverse);
        sums += code;
        row += kLanes;
      }
      store_block_codes(group->codes + first, codes);
      if constexpr (kNarrowSums) {
        if (first % kRotatedInputs == 0) continue;
        group->sums[first / kRotatedInputs].seeds = as_narrow_lanes(sum_per_narrow_lane(sums));
        sums = Ints{};
      }
    }
    if constexpr (!kNarrowSums) group->seed = kSignedCodes ? 0 : -128 * lane_sum(sums)[0];
  }
}

template <typename Group>
void prepare_bounded(const float* row, int count, std::byte* prepared, int rows) {
  for (auto* group = reinterpret_cast<Group*>(prepared); count > 0;
       count -= kRotatedGroup, group += rows) {
    const int length = least(count, kRotatedGroup);
    group->scale = greatest_magnitude(row, length) / bounded_range(kRotatedGroup);
    const float inverse_scale = 1 / group->scale;
    for (int first = 0; first < length; first += kBlockInputs, row += kBlockInputs) {
      Floats values[kBlockVectors];
      Ints codes[kBlockVectors];
      TOKENMILL_UNROLL
      for (int i = 0; i < kBlockVectors; ++i) values[i] = load(row + i * kLanes) * inverse_scale;
      const Ints factors = lane_factors(values);
      const Floats inverse = 1.0F / to_floats(factors);
      Ints sums = {};
      TOKENMILL_UNROLL
      for (int i = 0; i < kBlockVectors; ++i) {
        codes[i] = nearest(values[i] * inverse);
        sums += codes[i];
      }
      group->sums[first / kBlockInputs] = {as_narrow_lanes(sum_per_narrow_lane(sums) * -128),
                                           as_narrow_lanes(factors)};
      store_block_codes(group->codes + first, codes);
    }
  }
}

}  // namespace
}  // namespace tokenmill::cpu
