#pragma once

#include "backend/cpu/kernels/rotated_inputs.h"
#include "backend/cpu/kernels/rotated_weights.h"

// A group's totals are exact integers, and groups are added in order, so any tiling gives the same
// bits.

namespace tokenmill::cpu {
namespace {

static_assert(kSlabInputs == kRotatedGroup);

template <DType Type>
constexpr bool kReadInPlace = Type == DType::rotated_int8 && !kSignedCodes;

template <int Rows>
using RotatedTotals = Ints[Rows][kTileParts];

template <int Rows, typename Inputs>
TOKENMILL_INLINE void start_totals(const Inputs* inputs, RotatedTotals<Rows>& totals) {
  for_each_sum(totals, [&](Ints& total, int row, int /*part*/) TOKENMILL_INLINE_LAMBDA {
    total = Ints{};
    if constexpr (!kNarrowSums) total = splat(inputs[row].seed);
  });
}

/// Adds the products of block number `block` of a group.
template <int Rows, typename Weights, typename Inputs>
TOKENMILL_INLINE void add_rotated_block(const Weights& weights, const Inputs* inputs, int block,
                                        RotatedTotals<Rows>& totals) {
  const CodesFrom<Inputs> codes = {inputs, block * kRotatedInputs};
  if constexpr (Weights::kHasSubScales) {
    Ints sums[Rows][kTileParts] = {};
    add_steps<0, kRotatedSteps>(weights, codes, sums);
    for_each_sum(totals, [&](Ints& total, int row, int part) TOKENMILL_INLINE_LAMBDA {
      const Ints offsets = widen(weights.least_levels(part), splat(inputs[row].sums[block].seeds));
      total = pinned(total + offsets + widen(sums[row][part], weights.steps(part)));
    });
  } else if constexpr (kNarrowSums) {
    unroll<2>([&](auto half) TOKENMILL_INLINE_LAMBDA {
      const ptrdiff_t index = ptrdiff_t{block} * 2 + half;
      Ints sums[Rows][kTileParts];
      for_each_sum(sums, [&](Ints& sum, int row, int /*part*/) TOKENMILL_INLINE_LAMBDA {
        sum = splat(inputs[row].sums[index].seeds);
      });
      add_steps<half * kBlockSteps, kBlockSteps>(weights, codes, sums);
      for_each_sum(totals, [&](Ints& total, int row, int part) TOKENMILL_INLINE_LAMBDA {
        total = pinned(total + widen(sums[row][part], splat(inputs[row].sums[index].factors)));
      });
    });
  } else {
    add_steps<0, kRotatedSteps>(weights, codes, totals);
  }
}

/// Adds a tile's totals for the group that holds `block`, times both scales, to its sums.
template <DType Type, int Rows>
TOKENMILL_INLINE void add_scaled_totals(RotatedTotals<Rows>& totals, const PanelSet& panels,
                                        int first_panel, int block, const RotatedInputs* inputs,
                                        SumsView sums) {
  Floats scales[kTileParts];
  TOKENMILL_UNROLL
  for (int part = 0; part < kTileParts; ++part) {
    scales[part] = load(tile_panel(panels, first_panel, part / kParts) +
                        rotated_scales_at(Type, block) + part % kParts * kVectorBytes);
  }
  for_each_sum(totals, [&](Ints total, int row, int part) TOKENMILL_INLINE_LAMBDA {
    sums.at(row, part) =
        fma(to_floats(total), scales[part] * inputs[row].scale, sums.at(row, part));
  });
}

/// Takes the panels a block at a time, so that all of them stream from memory together.
template <DType Type, int Rows>
[[gnu::noinline]] void multiply_few_rotated(PanelSet panels, const RotatedInputs* inputs,
                                            SumsView sums) {
  RotatedTotals<Rows> all_totals[kPanelGroups];
  for (int start = 0; start < panels.blocks; start += kGroupBlocks, inputs += Rows) {
    for (RotatedTotals<Rows>& totals : all_totals) start_totals(inputs, totals);
    for (int block = 0; block < least(kGroupBlocks, panels.blocks - start); ++block) {
#pragma GCC unroll 1
      for (int first = 0; first < panels.count; first += kIntegerPanels) {
        forget_memory();
        const PackedRotatedBlock<Type> weights(panels, first, start + block);
        // As in for_each_block().
        if constexpr (Type == DType::rotated_int4 || kIntegerPanels > 1) {
          constexpr int kShare = rotated_scales_at(Type, kGroupBlocks) / kGroupBlocks;
          TOKENMILL_UNROLL
          for (int member = 0; member < kIntegerPanels; ++member) {
            prefetch<kShare>(tile_panel(panels, first, member) + (start + block) * kShare +
                             kPrefetchBytes);
          }
        }
        RotatedTotals<Rows> totals;
        RotatedTotals<Rows>& kept = all_totals[first / kIntegerPanels];
        for_each_sum(totals, [&](Ints& total, int row, int part)
                                 TOKENMILL_INLINE_LAMBDA { total = kept[row][part]; });
        add_rotated_block(weights, inputs, block, totals);
        for_each_sum(totals, [&](Ints total, int row, int part)
                                 TOKENMILL_INLINE_LAMBDA { kept[row][part] = total; });
      }
    }
    for (int first = 0; first < panels.count; first += kIntegerPanels) {
      add_scaled_totals<Type>(all_totals[first / kIntegerPanels], panels, first, start, inputs,
                              sums.from(first, 0));
    }
  }
}

template <DType Type>
[[gnu::noinline]] void multiply_many_rotated(PanelSet panels, const RotatedInputs* inputs,
                                             SumsView sums) {
  using Packed = PackedRotatedBlock<Type>;
  using Unpacked = UnpackedRotatedBlock<Packed::kHasSubScales>;
  constexpr bool kInPlace = kReadInPlace<Type>;
  constexpr int kUnpackingRows = kInPlace ? 0 : least(kFewRows, kRotatedRows);
  const int rows = sums.panel_rows;
  const int tiles =
      (rows + kRotatedRows - 1) / kRotatedRows * ((panels.count - 1) / kIntegerPanels + 1);
  SlabPrefetcher next(panels, rotated_scales_at(Type, kGroupBlocks), tiles * kGroupBlocks);
  Unpacked slab[kPanelGroups][kInPlace ? 1 : kGroupBlocks];
  for (int start = 0; start < panels.blocks; start += kGroupBlocks, inputs += rows) {
    const int blocks = least(kGroupBlocks, panels.blocks - start);
    next.begin_slab(panels.first + rotated_scales_at(Type, start));
    const auto tile = [&](auto tile_rows, int row,
                          [[maybe_unused]] auto unpacks) TOKENMILL_INLINE_LAMBDA {
#pragma GCC unroll 1
      for (int first = 0; first < panels.count; first += kIntegerPanels) {
        forget_memory();
        RotatedTotals<tile_rows> totals;
        start_totals(inputs + row, totals);
#pragma GCC unroll 1
        for (int block = 0; block < blocks; ++block) {
          next.fetch_some();
          if constexpr (kInPlace) {
            add_rotated_block(Packed(panels, first, start + block), inputs + row, block, totals);
          } else if constexpr (unpacks) {
            const UnpackingBlock<Packed, Unpacked> weights{{panels, first, start + block},
                                                           slab[first / kIntegerPanels][block]};
            weights.kept.unpack_scales(weights);
            add_rotated_block(weights, inputs + row, block, totals);
          } else {
            add_rotated_block(slab[first / kIntegerPanels][block], inputs + row, block, totals);
          }
        }
        add_scaled_totals<Type>(totals, panels, first, start, inputs + row, sums.from(first, row));
      }
    };
    if constexpr (!kInPlace)
      tile(std::integral_constant<int, kUnpackingRows>(), 0, std::true_type());
    for_each_row_tile<kRotatedRows>(kUnpackingRows, rows,
                                    [&](auto tile_rows, int row) TOKENMILL_INLINE_LAMBDA {
                                      tile(tile_rows, row, std::false_type());
                                    });
  }
}

template <DType Type>
void multiply_rotated(PanelSet panels, const std::byte* prepared, int rows, float* output) {
  const auto* inputs = reinterpret_cast<const RotatedInputs*>(prepared);
  const SumsView sums = SumsView::cleared(output, panels, rows);
  // With nothing to unpack, a slab's even prefetching wins from the second row on.
  constexpr int kFew = kReadInPlace<Type> ? 1 : kFewRows;
  if (rows > kFew) return multiply_many_rotated<Type>(panels, inputs, sums);
  with_constant<kFew>(rows,
                      [&](auto few) { multiply_few_rotated<Type, few>(panels, inputs, sums); });
}

template <DType Type>
constexpr ProductKernels rotated_product() {
  ProductKernels kernels = {sizeof(RotatedInputs), kMaxChunkRows, prepare_evenly<RotatedInputs>,
                            multiply_rotated<Type>};
  if constexpr (kNarrowSums && Type == DType::rotated_int8) {
    kernels.prepare = prepare_bounded<RotatedInputs>;
  }
  return kernels;
}

}  // namespace
}  // namespace tokenmill::cpu
