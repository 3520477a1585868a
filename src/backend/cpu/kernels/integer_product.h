#pragma once

#include "backend/cpu/kernels/integer_weights.h"

namespace tokenmill::cpu {
namespace {

template <typename Weights, typename Input>
TOKENMILL_INLINE Ints widen_span(Ints narrow, const Weights& weights, const Input& input, int span,
                                 int part) {
  if constexpr (Weights::kHasFactors) {
    return widen(narrow, weights.factors(span, part));
  } else if constexpr (Weights::kFormat.bounded) {
    return widen(narrow, splat(input.factors[span]));
  } else {
    return widen(narrow);
  }
}

/// Adds integer totals, times both scales, to a sum.
template <bool EndsBlock, typename Weights, typename Input>
TOKENMILL_INLINE Floats add_scaled(Floats sum, Ints total, const Weights& weights,
                                   const Input& input, int span, int part) {
  if constexpr (kRaisedSums) {
    const Floats scaled = fma(as<Floats>(total), splat(input.scale), splat(input.lowering));
    sum = fma(scaled, weights.scales(span, part), sum);
  } else {
    sum = fma(to_floats(total), weights.scales(span, part) * input.scale, sum);
  }
  if constexpr (EndsBlock && Weights::kHasOffset) {
    TOKENMILL_UNROLL
    for (int run = 0; run < Weights::kFormat.sums; ++run)
      sum = fma(weights.offsets(run, part), splat(input.sums[run]), sum);
  }
  return pinned(sum);
}

/// Adds one block's share to the sums of Rows rows. Integer sums are exact and the float steps are
/// the same for every row, so the result does not depend on Rows or on which view the weights are.
template <int Rows, typename Weights>
TOKENMILL_INLINE void add_block(const Weights& weights, const InputBlock<Weights::kFormat>* inputs,
                                Floats (&sums)[Rows][kTileParts]) {
  constexpr InputFormat kFormat = Weights::kFormat;
  constexpr int kSteps = kBlockSteps / kFormat.spans;
  Ints totals[Rows][kTileParts];
  unroll<kFormat.spans>([&](auto span) TOKENMILL_INLINE_LAMBDA {
    constexpr bool kLast = span + 1 == kFormat.spans;
    Ints partial[Rows][kTileParts];
    for_each_sum(partial, [&](Ints& sum, int row, int /*part*/) TOKENMILL_INLINE_LAMBDA {
      sum = kFormat.centre != 0 || kRaisedSums ? splat(inputs[row].seeds[span]) : Ints{};
    });
    add_steps<span * kSteps, kSteps>(weights, inputs, partial);
    for_each_sum(sums, [&](Floats& sum, int row, int part) TOKENMILL_INLINE_LAMBDA {
      if constexpr (joins_spans(kFormat, Weights::kHasFactors)) {
        const Ints wide = widen_span(partial[row][part], weights, inputs[row], span, part);
        totals[row][part] = span == 0 ? wide : totals[row][part] + wide;
        if constexpr (kLast)
          sum = add_scaled<true>(sum, totals[row][part], weights, inputs[row], 0, part);
      } else {
        sum = add_scaled<kLast>(sum, widen(partial[row][part]), weights, inputs[row], span, part);
      }
    });
  });
}

/// Adds the shares of neighbouring blocks, calling `before_each()` first.
template <int Rows, typename Weights, typename BeforeEach>
TOKENMILL_INLINE void add_blocks(const Weights* weights, int blocks,
                                 const InputBlock<Weights::kFormat>* inputs, SumsView place,
                                 const BeforeEach& before_each) {
  Floats sums[Rows][kTileParts];
  for_each_sum(sums, [&](Floats& sum, int row, int part)
                         TOKENMILL_INLINE_LAMBDA { sum = place.at(row, part); });
#pragma GCC unroll 1
  for (int block = 0; block < blocks; ++block, inputs += place.panel_rows) {
    before_each();
    add_block(weights[block], inputs, sums);
  }
  for_each_sum(sums, [&](Floats sum, int row, int part)
                         TOKENMILL_INLINE_LAMBDA { place.at(row, part) = sum; });
}

template <DType Type>
using InputsFor = InputBlock<input_format(Type)>;

template <DType Type, int Rows>
[[gnu::noinline]] void multiply_few_rows(PanelSet panels, const InputsFor<Type>* inputs,
                                         Floats* sums) {
  for_each_block<Type, true>(panels,
                             [&](const auto& block, int panel, int number) TOKENMILL_INLINE_LAMBDA {
                               forget_memory();
                               add_blocks<Rows>(&block, 1, inputs + number * Rows,
                                                {sums + panel * Rows * kParts, Rows}, [] {});
                             });
}

/// With registers for a tile's float sums beside its integer ones, they stay there for a slab. With
/// fewer they would not, and a block at a time hides its unpacking behind the last one's products.
constexpr int kSlabBlocks = kIntegerPanels == kPanelStreams ? kSlabInputs / kBlockInputs : 1;

/// One copy serves all the types that unpack to the same form.
template <typename Weights>
[[gnu::noinline]] void add_slab_to_last_rows(const Weights* slab, int blocks,
                                             const InputBlock<Weights::kFormat>* inputs, int rows,
                                             SumsView sums) {
  with_constant<kIntegerRows - 1>(rows, [&](auto rest) TOKENMILL_INLINE_LAMBDA {
    add_blocks<rest>(slab, kSlabBlocks == 1 ? 1 : blocks, inputs, sums, [] {});
  });
}

template <typename Weights>
TOKENMILL_INLINE void add_slab(const Weights* slab, int blocks,
                               const InputBlock<Weights::kFormat>* inputs, SumsView sums,
                               SlabPrefetcher& next) {
  int left = sums.panel_rows;
  for (; left >= kIntegerRows; left -= kIntegerRows) {
    forget_memory();
    add_blocks<kIntegerRows>(slab, kSlabBlocks == 1 ? 1 : blocks, inputs, sums,
                             [&]() TOKENMILL_INLINE_LAMBDA {
                               if constexpr (kSlabBlocks > 1) next.fetch_some();
                             });
    inputs += kIntegerRows;
    sums = sums.from(0, kIntegerRows);
  }
  if (left > 0) add_slab_to_last_rows(slab, blocks, inputs, left, sums);
}

template <typename Weights>
[[gnu::noinline]] void add_slab_in_shared_code(const Weights* slab, int blocks,
                                               const InputBlock<Weights::kFormat>* inputs,
                                               SumsView sums, SlabPrefetcher& next) {
  SlabPrefetcher own = next;  // Stays in registers.
  add_slab(slab, blocks, inputs, sums, own);
}

/// A type that is not `Common` has code of its own only to unpack and to multiply one row, which
/// takes a fraction of the time to compile.
template <DType Type, bool Common>
void multiply_many_rows(PanelSet panels, const InputsFor<Type>* all_inputs, SumsView all_sums) {
  using Packed = PackedBlock<Type>;
  constexpr PanelLayout kLayout = Packed::kLayout;
  const int group_blocks = has_separate_scales(Type) ? panels.scaled_blocks : kLayout.group_blocks;
  const int rows = all_sums.panel_rows;
  SlabPrefetcher next(
      panels, kSlabBlocks * kLayout.block_bytes + kSlabBlocks * kLayout.codes_at / group_blocks,
      (rows < kIntegerRows ? 1 : rows / kIntegerRows) * kSlabBlocks);
  UnpackedBlock<Packed::kFormat, Packed::kHasOffset, Packed::kHasFactors> slab[kSlabBlocks];
  for_each_block<Type, kSlabBlocks == 1>(
      panels, [&](const Packed& block, int panel, int number) TOKENMILL_INLINE_LAMBDA {
        const int blocks = static_cast<unsigned>(number) % kSlabBlocks + 1;
        if (blocks == 1) next.begin_slab(block.groups[0] + block.index * kLayout.block_bytes);
        slab[blocks - 1].unpack(block);
        if (blocks < kSlabBlocks && number + 1 < panels.blocks) return;
        const InputsFor<Type>* inputs = all_inputs + (number + 1 - blocks) * rows;
        if constexpr (Common) {
          add_slab(slab, blocks, inputs, all_sums.from(panel, 0), next);
        } else {
          add_slab_in_shared_code(slab, blocks, inputs, all_sums.from(panel, 0), next);
        }
      });
}

template <DType Type, bool Common>
void multiply_integers(PanelSet panels, const std::byte* prepared, int rows, float* output) {
  const auto* inputs = reinterpret_cast<const InputsFor<Type>*>(prepared);
  const SumsView sums = SumsView::cleared(output, panels, rows);
  constexpr int kInPlaceRows = Common ? kFewRows : 1;
  if (rows > kInPlaceRows) return multiply_many_rows<Type, Common>(panels, inputs, sums);
  with_constant<kInPlaceRows>(
      rows, [&](auto few) { multiply_few_rows<Type, few>(panels, inputs, sums.first); });
}

#ifdef TOKENMILL_SHARE_PRODUCTS
constexpr bool kCommonByDefault = false;
#else
constexpr bool kCommonByDefault = true;
#endif

template <DType Type, bool Common = kCommonByDefault>
constexpr ProductKernels kIntegerProduct = {sizeof(InputsFor<Type>), kMaxChunkRows,
                                            prepare_integers<input_format(Type)>,
                                            multiply_integers<Type, Common>};

}  // namespace
}  // namespace tokenmill::cpu
