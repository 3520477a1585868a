#pragma once

#include "backend/cpu/kernels/book_entries.h"
#include "backend/cpu/kernels/integer_inputs.h"

// Two views of one block of kIntegerPanels quantized panels, with the same members. A few rows read
// it where it lies and unpack in registers; many rows share one unpacking.

namespace tokenmill::cpu {
namespace {

/// What each 4-bit code unpacks to.
struct LevelCodes {
  uint8_t codes[16];
};

template <Levels Kind, int Centre>
constexpr LevelCodes kLevelCodes = [] {
  LevelCodes made{};
  for (int i = 0; i < 16; ++i) made.codes[i] = static_cast<uint8_t>(level_table(Kind)[i] + Centre);
  return made;
}();

/// Whether a block's spans are added up as integers, and so share one scale.
constexpr bool joins_spans(InputFormat format, bool has_factors) {
  return kNarrowSums && (has_factors || format.bounded || format.spans == 1);
}

template <DType Type>
struct PackedBlock {
  static constexpr QuantScheme kScheme = quant_scheme(Type);
  static constexpr PanelLayout kLayout = panel_layout(Type);
  static constexpr InputFormat kFormat = input_format(Type);
  static constexpr bool kHasOffset = unpacked_scheme(Type).has_offset;
  /// Sub-scales that change within a block go into the widening multiply, where there is one, and
  /// else give each span a scale of its own.
  static constexpr bool kHasFactors =
      unpacked_scheme(Type).sub_values == 16 && kNarrowSums && Type != DType::nvfp4;

  const std::byte* groups[kIntegerPanels];
  const int8_t* factor_rows[kIntegerPanels];
  /// This block's: in its group, or in WideEntries if their numbers pass eight bits.
  const std::byte* entries[kIntegerPanels];
  const uint32_t* book;
  int index;

  /// A plane of 4-bit codes, from the code book and the signs.
  TOKENMILL_INLINE Words spelt_plane(int plane, int part, const std::byte* signs) const {
    constexpr int kPlaneEntries = 8 / kScheme.entry_values;
    const std::byte* numbers =
        entries[part / kParts] + plane * kPlaneEntries * kPanelOutputs + part % kParts * kLanes;
    Words nibbles =
        kScheme.entry_bits > 8 ? gather_by_shorts(book, numbers) : gather_by_bytes(book, numbers);
    if constexpr (kPlaneEntries == 2)
      nibbles |= gather_by_bytes(book, numbers + kPanelOutputs) << 4;
    if constexpr (kScheme.own_bits() == 0) return nibbles;
    return nibbles | (load<Words>(signs) << (3 - plane) & in_every_byte(0x88));
  }

  TOKENMILL_INLINE Words codes(int step, int part) const {
    const std::byte* planes = groups[part / kParts] + kLayout.codes_at +
                              index * kLayout.block_bytes + part % kParts * kVectorBytes;
    const Words unpacked = unpack_step(kScheme.bits, step, [&](int plane) TOKENMILL_INLINE_LAMBDA {
      if constexpr (kScheme.entry_values != 0) {
        return spelt_plane(plane, part, planes);
      } else {
        return load<Words>(planes + plane * kPlaneBytes);
      }
    });
    if constexpr (kScheme.levels == Levels::sign) {
      return unpacked << 1;
    } else if constexpr (kScheme.levels != Levels::even) {
      return look_up(kLevelCodes<kScheme.levels, kFormat.centre>.codes, unpacked);
    } else if constexpr (Type == DType::int4_asymmetric) {
      return unpacked + as<Words>(kFormat.centre - zero_points(part)) * in_every_byte(1);
    } else {
      return kSignedCodes && kScheme.bits == 8 ? unpacked ^ in_every_byte(0x80) : unpacked;
    }
  }

  TOKENMILL_INLINE Ints factors(int span, int part) const {
    return load_factors(factors_at(factor_row(span), part));
  }

  TOKENMILL_INLINE Floats scales(int span, int part) const {
    if constexpr (has_separate_scales(Type)) {
      return load(field<float>(0, part));
    } else if constexpr (Type == DType::mxfp4) {
      // The two least exponents, whose scales would be subnormal, give zero.
      const Ints exponents = load_int8(field<int8_t>(0, part)) & 0xff;
      return max(as<Floats>((exponents - 1) << 23), Floats{});
    } else if constexpr (Type == DType::nvfp4) {
      // Half of an E4M3 number. Where that is subnormal, its leading one is taken off again.
      const Ints bits = load_int8(factors_at(factor_row(span), part));
      const auto normal = as<Floats>((bits << 20) + (119 << 23));
      return min(normal, fma(normal, splat(2.0F), splat(-0x1p-7F)));
    } else {
      Floats stored = load_halves(field<uint16_t>(0, part));
      if constexpr (kScheme.unit != 1) stored *= kScheme.unit;
      if constexpr (kScheme.sub_values != 0 && !kHasFactors) stored *= sub_factors(0, span, part);
      return stored;
    }
  }

  TOKENMILL_INLINE Floats offsets(int span, int part) const {
    if constexpr (has_separate_scales(Type)) {
      return scales(0, part) * to_floats(-zero_points(part));
    } else {
      Floats stored = load_halves(field<uint16_t>(kLayout.offsets_at, part));
      if constexpr (kScheme.sub_values != 0)
        stored *= sub_factors(kLayout.factor_rows / 2, span, part);
      if constexpr (kFormat.centre == 0) return stored;
      return fma(scales(0, part), splat(static_cast<float>(kFormat.centre)), stored);
    }
  }

  /// Less the scheme's own zero.
  TOKENMILL_INLINE Ints zero_points(int part) const {
    return load_int8(field<int8_t>(kLayout.offsets_at, part));
  }

  /// A part of the field, with a value for each output, that lies `at` bytes into the group.
  template <typename Value>
  TOKENMILL_INLINE const Value* field(int at, int part) const {
    return reinterpret_cast<const Value*>(groups[part / kParts] + at) + part % kParts * kLanes;
  }

  TOKENMILL_INLINE const int8_t* factors_at(int row, int part) const {
    return factor_rows[part / kParts] + row * kPanelOutputs + part % kParts * kLanes;
  }

  TOKENMILL_INLINE Floats sub_factors(int first_row, int span, int part) const {
    return to_floats(load_int8(factors_at(first_row + factor_row(span), part)));
  }

  TOKENMILL_INLINE int factor_row(int span) const {
    return kScheme.sub_values == 16 ? 2 * index + span : index;
  }
};

template <InputFormat Format, bool HasOffset, bool HasFactors>
struct UnpackedBlock {
  static constexpr InputFormat kFormat = Format;
  static constexpr bool kHasOffset = HasOffset;
  static constexpr bool kHasFactors = HasFactors;

  Words all_codes[kBlockSteps][kTileParts];
  Ints all_factors[Format.spans][kTileParts];
  Floats all_scales[Format.spans][kTileParts];
  Floats all_offsets[Format.spans][kTileParts];

  template <typename Packed>
  TOKENMILL_INLINE void unpack(const Packed& block) {
    TOKENMILL_UNROLL
    for (int part = 0; part < kTileParts; ++part) {
      TOKENMILL_UNROLL
      for (int step = 0; step < kBlockSteps; step += 2) {
        // Both are read before either is stored, so that they share the reading of their plane.
        const Words early = block.codes(step, part);
        const Words late = block.codes(step + 1, part);
        all_codes[step][part] = early;
        all_codes[step + 1][part] = late;
      }
      TOKENMILL_UNROLL
      for (int span = 0; span < Format.spans; ++span) {
        if (span == 0 || !joins_spans(Format, HasFactors))
          all_scales[span][part] = block.scales(span, part);
        if constexpr (HasFactors) all_factors[span][part] = block.factors(span, part);
        if constexpr (HasOffset) {
          if (span < Format.sums) all_offsets[span][part] = block.offsets(span, part);
        }
      }
    }
  }

  TOKENMILL_INLINE Words codes(int step, int part) const { return all_codes[step][part]; }
  TOKENMILL_INLINE Ints factors(int span, int part) const { return all_factors[span][part]; }
  TOKENMILL_INLINE Floats scales(int span, int part) const { return all_scales[span][part]; }
  TOKENMILL_INLINE Floats offsets(int span, int part) const { return all_offsets[span][part]; }
};

/// Makes signed bytes of a group's factors, for a type that holds them in fewer bits.
template <DType Type, int Vectors>
TOKENMILL_INLINE void widen_factors(const std::byte* planes, Words (&rows)[Vectors]) {
  constexpr PanelLayout kLayout = panel_layout(Type);
  unroll<Vectors>([&](auto i) TOKENMILL_INLINE_LAMBDA {
    rows[i] = unpack_step(kLayout.factor_bits, i / kParts, [&](int plane) TOKENMILL_INLINE_LAMBDA {
      return load<Words>(planes + plane * kPlaneBytes + i % kParts * kVectorBytes);
    });
    // Subtracts from each byte without borrowing from the next.
    if constexpr (kLayout.factor_zero != 0)
      rows[i] = (rows[i] + in_every_byte(0x80 - kLayout.factor_zero)) ^ in_every_byte(0x80);
    if constexpr (quant_scheme(Type).has_odd_sub_scales())
      rows[i] = rows[i] << 1 | in_every_byte(1);
  });
}

/// Calls `body(block, first panel, block number)` for the first block of all panels, then for the
/// second. A tile that runs past the last panel repeats it.
template <DType Type, bool Prefetch, typename Body>
TOKENMILL_INLINE void for_each_block(PanelSet panels, const Body& body) {
  using Block = PackedBlock<Type>;
  constexpr PanelLayout kLayout = Block::kLayout;
  constexpr bool kPackedFactors = kLayout.factor_bits % 8 != 0;
  constexpr int kFactorVectors = kPackedFactors ? kLayout.factor_rows / 4 * kParts : 1;
  constexpr int kShare = kLayout.group_bytes / kLayout.group_blocks;
  constexpr bool kSeparate = has_separate_scales(Type);
  const int group_blocks = kSeparate ? panels.scaled_blocks : kLayout.group_blocks;
  constexpr int kEntryBits = Block::kScheme.entry_bits;
  // A group's entries are all read at its start.
  constexpr int kAhead = kPrefetchBytes + (kEntryBits != 0 ? kLayout.codes_at : 0);
  const uint32_t* book = kEntryBits != 0 ? code_book(Type) : nullptr;
  Words widened[kPanelStreams][kFactorVectors];
  [[maybe_unused]] WideEntries wide_entries[kEntryBits > 8 ? kPanelStreams : 1];
  for (int number = 0, counted = 0; number < panels.blocks; ++number, ++counted) {
    const int index = kSeparate ? counted : static_cast<unsigned>(number) % kLayout.group_blocks;
#pragma GCC unroll 1
    for (int first = 0; first < panels.count; first += kIntegerPanels) {
      Block block{.book = book, .index = index};
      TOKENMILL_UNROLL
      for (int member = 0; member < kIntegerPanels; ++member) {
        const int panel = member == 0 ? first : least(first + member, panels.count - 1);
        const std::byte* group = panels.first + panel * panels.stride;
        // Unpacking, or a tile of several panels, keeps the processor from looking far enough
        // ahead by itself. Otherwise prefetches only get in the way of the hardware's.
        if constexpr (Prefetch && (Block::kScheme.bits < 8 || kIntegerPanels > 1))
          prefetch<kShare>(group + index * (kSeparate ? kLayout.block_bytes : kShare) + kAhead);
        const std::byte* factors = group + kLayout.factors_at;
        if constexpr (kPackedFactors) {
          if (index == 0) widen_factors<Type>(factors, widened[panel]);
        }
        if constexpr (kEntryBits > 8) {
          if (index == 0)
            widen_entries<kEntryBits - 8>(group + kLayout.entry_tops_at, wide_entries[panel]);
          block.entries[member] = reinterpret_cast<const std::byte*>(wide_entries[panel][index]);
        } else if constexpr (kEntryBits != 0) {
          block.entries[member] =
              group + kLayout.entries_at + index * kLayout.entry_planes * kPlaneBytes;
        }
        block.groups[member] = group;
        block.factor_rows[member] = static_cast<const int8_t*>(
            kPackedFactors ? static_cast<const void*>(widened[panel]) : factors);
      }
      body(block, first, number);
    }
    if (index + 1 == group_blocks) {
      panels.first += kLayout.codes_at + group_blocks * kLayout.block_bytes;
      counted = -1;
    }
  }
}

}  // namespace
}  // namespace tokenmill::cpu
