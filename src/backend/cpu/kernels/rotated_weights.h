#pragma once

#include "backend/cpu/kernels/integer_tile.h"
#include "backend/cpu/planes.h"

// Two views of one block of kIntegerPanels rotated panels, as in integer_weights.h.

namespace tokenmill::cpu {
namespace {

constexpr int kRotatedSteps = kRotatedInputs / 4;

/// With 32-bit sums, a 4-bit code unpacks to its level, and so becomes an 8-bit weight. With 16-bit
/// sums it stays small, and its sub-scale applies as they are widened.
template <DType Type>
class PackedRotatedBlock {
 public:
  static constexpr bool kHasSubScales = Type == DType::rotated_int4 && kNarrowSums;

  TOKENMILL_INLINE PackedRotatedBlock(const PanelSet& panels, int first, int block) {
    TOKENMILL_UNROLL
    for (int member = 0; member < kIntegerPanels; ++member) {
      const std::byte* start = tile_panel(panels, first, member);
      planes_[member] = start + rotated_codes_at(Type, block);
      if constexpr (Type == DType::rotated_int4) {
        TOKENMILL_UNROLL
        for (int part = 0; part < kParts; ++part) {
          const Words fields =
              load<Words>(start + sub_scales_at(block) + part * kVectorBytes) >> block % 2 * 8;
          steps_[member * kParts + part] = as<Shorts>(fields & 0x000f000fU) + 1;
          least_levels_[member * kParts + part] =
              as<Shorts>(fields >> 4 & 0x000f000fU) * uint16_t{kOffsetStep} -
              uint16_t{-kLeastOffset} - steps_[member * kParts + part] * 8;
        }
      }
    }
  }

  TOKENMILL_INLINE Words codes(int step, int part) const {
    const std::byte* planes = planes_[part / kParts] + part % kParts * kVectorBytes;
    Words codes = unpack_step(Type == DType::rotated_int8 ? 8 : 4, step,
                              [&](int plane) TOKENMILL_INLINE_LAMBDA {
                                return load<Words>(planes + plane * kPlaneBytes);
                              });
    if constexpr (Type == DType::rotated_int4 && !kHasSubScales) {
      // Two codes at a time: each result fits its byte, so no carry is left over.
      codes = as<Words>(as<Shorts>(codes) * steps_[part] + (least_levels_[part] + 128) * 0x0101);
    }
    return kSignedCodes ? codes ^ in_every_byte(0x80) : codes;
  }

  TOKENMILL_INLINE Ints steps(int part) const { return as<Ints>(steps_[part]); }
  TOKENMILL_INLINE Ints least_levels(int part) const { return as<Ints>(least_levels_[part]); }

 private:
  const std::byte* planes_[kIntegerPanels];
  Shorts steps_[kTileParts];
  Shorts least_levels_[kTileParts];
};

template <bool HasSubScales>
struct UnpackedRotatedBlock {
  static constexpr bool kHasSubScales = HasSubScales;

  Words all_codes[kRotatedSteps][kTileParts];
  Ints all_steps[kTileParts];
  Ints all_least_levels[kTileParts];

  template <typename Packed>
  TOKENMILL_INLINE void unpack_scales(const Packed& block) {
    TOKENMILL_UNROLL
    for (int part = 0; HasSubScales && part < kTileParts; ++part) {
      all_steps[part] = block.steps(part);
      all_least_levels[part] = block.least_levels(part);
    }
  }

  TOKENMILL_INLINE Words codes(int step, int part) const { return all_codes[step][part]; }
  TOKENMILL_INLINE Ints steps(int part) const { return all_steps[part]; }
  TOKENMILL_INLINE Ints least_levels(int part) const { return all_least_levels[part]; }
};

/// Reads codes from a packed block, and keeps them in an unpacked one.
/// The stores hide behind a tile's arithmetic; a pass of their own would not.
template <typename Packed, typename Unpacked>
struct UnpackingBlock : Packed {
  Unpacked& kept;

  TOKENMILL_INLINE Words codes(int step, int part) const {
    return kept.all_codes[step][part] = Packed::codes(step, part);
  }
};

}  // namespace
}  // namespace tokenmill::cpu
