#pragma once

#include "backend/cpu/kernels/integer_tile.h"

// Rounds activations to eight bits, a block of one row at a time, for the integer products.

namespace tokenmill::cpu {
namespace {

/// What a product needs from its inputs. Types that need the same share their code.
struct InputFormat {
  /// A block's steps are summed in this many runs, each widened with a factor of its own.
  int spans;
  /// Taken off every weight code, by starting each sum from a seed instead of zero.
  int centre;
  /// Whether the inputs are rounded so that 16-bit sums of 8-bit weights cannot overflow.
  bool bounded;
  /// A block's values are added up in this many runs, to multiply the weights' offsets.
  int sums;
  /// What the magnitudes of a 16-bit lane's inputs may add up to in a span; 0 for any.
  int lane_limit = 0;
};

/// The codes that a product sees. Unpacking applies tables and 4-bit zero points, which makes the
/// codes wider and costs nothing for each further row.
constexpr QuantScheme unpacked_scheme(DType type) {
  const QuantScheme scheme = quant_scheme(type);
  if (scheme.levels == Levels::iq4) return quant_scheme(DType::q8_0);
  if (scheme.levels == Levels::sign) return quant_scheme(DType::q2_0);
  if (scheme.levels == Levels::iq2) return {7, 64, false, 16};
  if (scheme.levels == Levels::iq3_xxs) return quant_scheme(DType::q6_k);
  if (scheme.levels != Levels::even || type == DType::int4_asymmetric) {
    return quant_scheme(scheme.sub_values == 16 ? DType::q6_k : DType::q5_0);
  }
  return scheme;
}

constexpr InputFormat input_format(DType type) {
  const QuantScheme scheme = unpacked_scheme(type);
  if (scheme.bits == 8) {
    return {kNarrowSums ? 2 : 1, kSignedCodes ? 0 : scheme.zero, kNarrowSums,
            kNarrowSums && !scheme.has_offset ? 0 : 1};
  }
  // A 16-bit lane holds sixteen products of 5-bit codes, or eight of 6-bit ones, only if centred.
  const int centre = kNarrowSums && scheme.bits == 5 ? 16 : scheme.zero;
  const int spans = scheme.sub_values == 16 ? 2 : 1;
  // IQ2's levels reach 43, so eight of them fit unless their inputs are all large.
  const int lane_limit = kNarrowSums && scheme.bits == 7 ? INT16_MAX / 43 : 0;
  return {spans, centre, false, scheme.has_offset ? spans : 1, lane_limit};
}

/// Sums that start from the bits of kRounder are already floats, kRounder above their value. The
/// multiply-add that scales them takes it off exactly, which saves a conversion.
constexpr bool kRaisedSums = kFusedFma && !kNarrowSums;

template <InputFormat Format>
struct InputBlock {
  int8_t codes[kBlockInputs];
  float scale;
  float sums[Format.sums];  ///< Of the rounded values.
  float lowering;           ///< -kRounder * scale, with no rounding.
  int32_t seeds[Format.spans];
};

/// value = scale * factor * code, with a factor for each 16-bit lane of each span.
template <InputFormat Format>
  requires(Format.bounded)
struct InputBlock<Format> {
  int8_t codes[kBlockInputs];
  float scale;
  int32_t seeds[Format.spans];
  int32_t factors[Format.spans];
  float sums[1];
};

/// The code for a block's greatest magnitude: 127, or in a rare block less, to keep the limit.
template <InputFormat Format>
TOKENMILL_INLINE Floats largest_code(const Floats* values, Floats greatest) {
  if constexpr (Format.lane_limit == 0) return splat(127.0F);
  constexpr int kSpanVectors = kBlockVectors / Format.spans;
  constexpr int kLaneInputs = kBlockInputs / Format.spans / 2;
  constexpr float kLimit = Format.lane_limit - 0.5F * kLaneInputs;  // Rounding adds a half each.
  Floats fullest = greatest;
  TOKENMILL_UNROLL
  for (int first = 0; first < kBlockVectors; first += kSpanVectors) {
    Floats sums = {};
    TOKENMILL_UNROLL
    for (int i = first; i < first + kSpanVectors; ++i) sums += magnitude(values[i]);
    fullest = max(sum_per_narrow_lane(sums), fullest);
  }
  const Floats room = kLimit * (greatest / max(fullest, swapped<2>(fullest)));
  return to_floats(__builtin_convertvector(min(room, splat(127.0F)), Ints));
}

template <InputFormat Format>
TOKENMILL_INLINE void round_evenly(const Floats* values, Ints* codes, InputBlock<Format>& block) {
  Floats greatest = splat(kLeastScale);
  TOKENMILL_UNROLL
  for (int i = 0; i < kBlockVectors; ++i) greatest = max(magnitude(values[i]), greatest);
  greatest = lane_max(greatest);
  const Floats largest = largest_code<Format>(values, greatest);
  const Floats inverse = largest / greatest;
  Ints totals[Format.sums] = {};
  TOKENMILL_UNROLL
  for (int i = 0; i < kBlockVectors; ++i) {
    codes[i] = nearest(values[i] * inverse);
    totals[i * Format.sums / kBlockVectors] += codes[i];
  }
  // kRounder has two significant bits, for which the scale leaves room.
  block.scale = as<float>(as<uint32_t>(greatest[0] * (1 / largest[0])) & ~3U);
  block.lowering = -kRounder * block.scale;
  TOKENMILL_UNROLL
  for (int i = 0; i < Format.sums; ++i)
    block.sums[i] = block.scale * static_cast<float>(lane_sum(totals[i])[0]);
}

/// Plain rounding would overflow against 8-bit weights in two ways: one multiply saturates unless
/// its pair of inputs sums to 128 at most, and a lane wraps unless its inputs' magnitudes sum to
/// 255 at most. So the inputs of each lane get the finest step that keeps both bounds. The step is
/// an integer factor on the block's scale, and the widening multiply applies it for free.
template <InputFormat Format>
TOKENMILL_INLINE void round_bounded(const Floats* values, Ints* codes, InputBlock<Format>& block) {
  constexpr int kSpanVectors = kBlockVectors / Format.spans;
  constexpr int kLaneInputs = kBlockInputs / Format.spans / 2;
  constexpr float kSumBound = 255 - 0.5F * kLaneInputs;  // Rounding adds up to a half each.
  constexpr float kLargestFactor = 4096;
  Floats steps[Format.spans];
  Floats coarsest = splat(kLeastScale);
  TOKENMILL_UNROLL
  for (int span = 0; span < Format.spans; ++span) {
    Floats pairs = {};
    Floats sums = {};
    TOKENMILL_UNROLL
    for (int i = span * kSpanVectors; i < (span + 1) * kSpanVectors; ++i) {
      pairs = max(max(magnitude(values[i]), magnitude(values[i] + swapped<1>(values[i]))), pairs);
      sums += magnitude(values[i]);
    }
    steps[span] =
        max(max_per_narrow_lane(pairs) * (1.0F / 127), sum_per_narrow_lane(sums) * (1 / kSumBound));
    coarsest = max(steps[span], coarsest);
  }
  const Floats scale = max(coarsest, swapped<2>(coarsest)) * (1 / kLargestFactor);
  const Floats inverse_scale = 1.0F / scale;
  block.scale = scale[0];
  Ints total = {};
  TOKENMILL_UNROLL
  for (int span = 0; span < Format.spans; ++span) {
    const Ints factors = __builtin_convertvector(steps[span] * inverse_scale, Ints) + 1;
    block.factors[span] = as_narrow_lanes(factors);
    const Floats inverse = inverse_scale / to_floats(factors);
    TOKENMILL_UNROLL
    for (int i = span * kSpanVectors; i < (span + 1) * kSpanVectors; ++i) {
      codes[i] = nearest(values[i] * inverse);
      total += codes[i] * factors;
    }
  }
  if constexpr (Format.sums != 0) block.sums[0] = scale[0] * static_cast<float>(lane_sum(total)[0]);
}

template <InputFormat Format>
void prepare_integers(const float* row, int count, std::byte* prepared, int rows) {
  constexpr int kSpanVectors = kBlockVectors / Format.spans;
  auto* block = reinterpret_cast<InputBlock<Format>*>(prepared);
  for (int first = 0; first < count; first += kBlockInputs, block += rows) {
    Floats values[kBlockVectors];
    Ints codes[kBlockVectors];
    TOKENMILL_UNROLL
    for (int i = 0; i < kBlockVectors; ++i) values[i] = load(row + first + i * kLanes);
    if constexpr (Format.bounded) {
      round_bounded(values, codes, *block);
    } else {
      round_evenly(values, codes, *block);
    }
    store_block_codes(block->codes, codes);
    TOKENMILL_UNROLL
    for (int span = 0; span < Format.spans; ++span) {
      Ints sums = {};
      TOKENMILL_UNROLL
      for (int i = 0; i < kSpanVectors; ++i) sums += codes[span * kSpanVectors + i];
      sums *= -Format.centre;
      block->seeds[span] =
          kNarrowSums ? as_narrow_lanes(sum_per_narrow_lane(sums)) : lane_sum(sums)[0];
      if constexpr (kRaisedSums) block->seeds[span] += as<int32_t>(kRounder);
    }
  }
}

}  // namespace
}  // namespace tokenmill::cpu
