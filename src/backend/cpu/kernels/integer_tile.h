#pragma once

#include "backend/cpu/kernels/vector_math.h"

// What the integer products share: the sums of a few rows by a few panels, in registers.

namespace tokenmill::cpu {
namespace {

/// Vectors across a tile of a matrix product.
constexpr int kTileParts = kIntegerPanels * kParts;

/// Tiles across the panels that a product walks together.
constexpr int kPanelGroups = kPanelStreams / kIntegerPanels;

/// Up to this many rows read weights where they lie. More go a slab at a time: a range of inputs
/// whose weights fit in the first-level cache, and are unpacked once for all the rows.
constexpr int kFewRows = 4;
constexpr int kSlabInputs = 256;

/// How far ahead weights that are read where they lie are prefetched.
constexpr int kPrefetchBytes = 1024;

constexpr int kBlockVectors = kBlockInputs / kLanes;

/// Keeps the inverse of an empty block's scale finite.
constexpr float kLeastScale = 1e-30F;

/// With 16-bit sums, inputs 0 and 1 of every step go to one lane, and inputs 2 and 3 to the other.
/// Every value becomes the sum of those of its lane.
template <typename Vector>
TOKENMILL_INLINE Vector sum_per_narrow_lane(Vector value) {
  value += swapped<1>(value);
  return value + swapped<kLanes / 2>(value);
}

TOKENMILL_INLINE Floats max_per_narrow_lane(Floats value) {
  value = max(value, swapped<1>(value));
  return max(value, swapped<kLanes / 2>(value));
}

TOKENMILL_INLINE int32_t as_narrow_lanes(Ints value) {
  return static_cast<int32_t>((static_cast<uint32_t>(value[0]) & 0xffffU) |
                              static_cast<uint32_t>(value[2]) << 16);
}

template <typename Vector, int Rows, int Parts, typename Visit>
TOKENMILL_INLINE void for_each_sum(Vector (&sums)[Rows][Parts], const Visit& visit) {
  TOKENMILL_UNROLL
  for (int row = 0; row < Rows; ++row) {
    TOKENMILL_UNROLL
    for (int part = 0; part < Parts; ++part) visit(sums[row][part], row, part);
  }
}

/// Adds the products of steps [First, First + Steps) to `sums`.
template <int First, int Steps, bool UnsignedInputs = false, int Rows, int Parts, typename Weights,
          typename Inputs>
TOKENMILL_INLINE void add_steps(const Weights& weights, const Inputs& inputs,
                                Ints (&sums)[Rows][Parts]) {
#ifdef TOKENMILL_HAS_ROW_PAIRS
  if constexpr (Rows % 2 == 0) return add_steps_by_row_pairs<First, Steps>(weights, inputs, sums);
#endif
  unroll<Steps>([&](auto offset) TOKENMILL_INLINE_LAMBDA {
    constexpr int kStep = First + offset;
    Words codes[Parts];
    TOKENMILL_UNROLL
    for (int part = 0; part < Parts; ++part) {
      codes[part] = weights.codes(kStep, part);
      if constexpr (Rows > 1) codes[part] = pinned(codes[part]);
    }
    TOKENMILL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const int8_t* row_inputs = inputs[row].codes;
      if constexpr (kNarrowSums) {
        // Two multiplies and then their adds keep more of the ports busy than taking turns.
        TOKENMILL_UNROLL
        for (int part = 0; part < Parts; part += 2) {
          const Ints low = pinned(dot<kStep, UnsignedInputs>(Ints{}, codes[part], row_inputs));
          const Ints high = pinned(dot<kStep, UnsignedInputs>(Ints{}, codes[part + 1], row_inputs));
          Ints* pair = &sums[row][part];
          pair[0] = pinned(as<Ints>(as<Shorts>(pair[0]) + as<Shorts>(low)));
          pair[1] = pinned(as<Ints>(as<Shorts>(pair[1]) + as<Shorts>(high)));
        }
      } else {
        TOKENMILL_UNROLL
        for (int part = 0; part < Parts; ++part) {
          Ints& sum = sums[row][part];
          sum = dot<kStep, UnsignedInputs>(sum, codes[part], row_inputs);
          // A tile that nearly fills the registers would spill if pinned.
          if constexpr (4 * Rows * Parts < 3 * kRegisters) sum = pinned(sum);
        }
      }
    }
  });
}

/// The codes of some rows of inputs, from one of them on.
template <typename Inputs>
struct CodesFrom {
  struct Row {
    const int8_t* codes;
  };

  const Inputs* rows;
  ptrdiff_t first;

  TOKENMILL_INLINE Row operator[](int row) const { return {rows[row].codes + first}; }
};

/// A tile that runs past the last panel repeats it.
TOKENMILL_INLINE const std::byte* tile_panel(const PanelSet& panels, int first, int member) {
  return panels.first +
         (member == 0 ? first : least(first + member, panels.count - 1)) * panels.stride;
}

/// A tile's place in sums[panel][row][output].
struct SumsView {
  Floats* first;
  int panel_rows;

  TOKENMILL_INLINE static SumsView cleared(float* sums, const PanelSet& panels, int rows) {
    std::memset(sums, 0,
                sizeof(float) * round_up(panels.count, kIntegerPanels) * rows * kPanelOutputs);
    return {reinterpret_cast<Floats*>(sums), rows};
  }

  TOKENMILL_INLINE Floats& at(int row, int part) const {
    return first[(ptrdiff_t{part / kParts} * panel_rows + row) * kParts + part % kParts];
  }

  TOKENMILL_INLINE SumsView from(int panel, int row) const {
    return {&at(row, panel * kParts), panel_rows};
  }
};

/// Calls `tile(its rows as a constant, first row)` until rows [row, end) are done.
template <int MostRows, typename Tile>
TOKENMILL_INLINE void for_each_row_tile(int row, int end, const Tile& tile) {
  for (int count = 0; row < end; row += count) {
    count = next_tile<MostRows>(end - row);
    with_constant<MostRows>(count, [&](auto fixed) TOKENMILL_INLINE_LAMBDA { tile(fixed, row); });
  }
}

/// Fetches the next slab of every panel while the rows pass over this one, a few lines for each
/// block of each tile. Asked for at once, they would stall the arithmetic.
class SlabPrefetcher {
 public:
  TOKENMILL_INLINE SlabPrefetcher(const PanelSet& panels, int slab_bytes, int slab_calls)
      : stride_(panels.stride),
        panels_(panels.count),
        slab_bytes_(slab_bytes),
        call_bytes_((slab_bytes - 1) / slab_calls + 1) {}

  /// `first` is where the first panel has the slab that is about to be read.
  TOKENMILL_INLINE void begin_slab(const std::byte* first) { next_ = due_ = first + slab_bytes_; }

  TOKENMILL_INLINE void fetch_some() {
    for (due_ += call_bytes_; next_ < due_; next_ += 64) {
      TOKENMILL_UNROLL
      for (int panel = 0; panel < kPanelStreams; ++panel) {
        if (panel < panels_) __builtin_prefetch(next_ + panel * stride_, 0, 2);
      }
    }
  }

 private:
  const std::byte* next_ = nullptr;
  const std::byte* due_ = nullptr;
  size_t stride_;
  int panels_;
  int slab_bytes_;
  int call_bytes_;
};

}  // namespace
}  // namespace tokenmill::cpu
