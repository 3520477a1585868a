#pragma once

#include "backend/cpu/kernels/vector_math.h"

namespace tokenmill::cpu {
namespace {

enum class Half : uint16_t {};
enum class BFloat : uint16_t {};

/// A part of the weights of one input, which is the first of a pair or the second.
template <typename Stored>
TOKENMILL_INLINE Floats load_weights(const Stored* pair, int second, int part) {
  if constexpr (std::is_same_v<Stored, BFloat>) {
    const auto both = load<Words>(pair + 2 * part * kLanes);
    // Two shifts, since a mask would take a register.
    return as<Floats>((second != 0 ? pinned(both >> 16) : both) << 16);
  } else {
    const Stored* values = pair + second * kPanelOutputs + part * kLanes;
    return std::is_same_v<Stored, Half> ? load_halves(values) : load(values);
  }
}

/// Rows of floats, a fixed distance apart.
template <typename Float>
struct Strided {
  Float* first;
  ptrdiff_t stride;

  TOKENMILL_INLINE Float* operator[](int row) const { return first + row * stride; }
  TOKENMILL_INLINE Strided from(int row) const { return {(*this)[row], stride}; }
};

/// The most panels that fit in the registers beside `rows` rows. More panels mean fewer loads for
/// each product, and more sums in flight when the rows are few.
constexpr int float_tile_panels(int rows) {
  int panels = kPanelStreams;
  while (panels > 1 && rows * panels * kParts + least(rows, panels * kParts) >= kRegisters)
    panels /= 2;
  return panels;
}

/// The sums of Rows rows by some neighbouring panels, in registers.
template <int Rows, int Panels = float_tile_panels(Rows)>
class FloatTile {
 public:
  static constexpr int kPanels = Panels;

  /// Starts from zero. Past `end`, the tile repeats its last panel.
  TOKENMILL_INLINE FloatTile(int first, int end) : first_(first), last_(end - 1) {}

  /// `sums_of(panel)` gives a panel's rows.
  template <typename SumsOf>
  TOKENMILL_INLINE void read(const SumsOf& sums_of) {
    for_each_sum(sums_of, [](const float* place, Floats& sum)
                              TOKENMILL_INLINE_LAMBDA { sum = load(place); });
  }

  template <typename SumsOf>
  TOKENMILL_INLINE void write(const SumsOf& sums_of) {
    for_each_sum(sums_of,
                 [](float* place, Floats sum) TOKENMILL_INLINE_LAMBDA { store(place, sum); });
  }

  /// Adds inputs[Rows][depth] * weights_of(panel)[depth][16], an input at a time. `depth` is even.
  /// Unless `upcoming_of` is nullptr, as many bytes are prefetched from there as are read.
  template <typename Stored, typename WeightsOf, typename UpcomingOf>
  TOKENMILL_INLINE void add(Strided<const float> inputs, int depth, const WeightsOf& weights_of,
                            const UpcomingOf& upcoming_of) {
    constexpr int kPairBytes = 2 * kPanelOutputs * sizeof(Stored);
    const Stored* weights[kPanels];
    const std::byte* upcoming[kPanels];
    TOKENMILL_UNROLL
    for (int i = 0; i < kPanels; ++i) {
      weights[i] = reinterpret_cast<const Stored*>(weights_of(panel(i)));
      if constexpr (!std::is_null_pointer_v<UpcomingOf>) upcoming[i] = upcoming_of(panel(i));
    }
#pragma GCC unroll 1
    for (ptrdiff_t pair = 0; pair < depth; pair += 2) {
      if constexpr (!std::is_null_pointer_v<UpcomingOf>) {
        TOKENMILL_UNROLL
        for (const std::byte* next : upcoming) prefetch<kPairBytes>(next + pair * (kPairBytes / 2));
      }
      add_input(inputs, weights, pair, 0);
      // Kept for the second input, a pair of BF16 weights would take registers from the sums.
      if constexpr (std::is_same_v<Stored, BFloat>) forget_memory();
      add_input(inputs, weights, pair, 1);
    }
  }

  /// The same for input number `input` alone.
  template <typename Stored, typename WeightsOf>
  TOKENMILL_INLINE void add_one(Strided<const float> inputs, int input,
                                const WeightsOf& weights_of) {
    const Stored* weights[kPanels];
    TOKENMILL_UNROLL
    for (int i = 0; i < kPanels; ++i)
      weights[i] = reinterpret_cast<const Stored*>(weights_of(panel(i)));
    add_input(inputs, weights, input & ~1, input & 1);
  }

 private:
  static constexpr int kVectors = kPanels * kParts;

  TOKENMILL_INLINE int panel(int i) const { return i == 0 ? first_ : least(first_ + i, last_); }

  template <typename SumsOf, typename Visit>
  TOKENMILL_INLINE void for_each_sum(const SumsOf& sums_of, const Visit& visit) {
    TOKENMILL_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const Strided<float> rows = sums_of(panel(vector / kParts));
      TOKENMILL_UNROLL
      for (int row = 0; row < Rows; ++row)
        visit(rows[row] + vector % kParts * kLanes, sums_[row][vector]);
    }
  }

  template <typename Stored>
  TOKENMILL_INLINE void add_input(Strided<const float> inputs, const Stored* const* panels,
                                  ptrdiff_t pair, int second) {
    const ptrdiff_t input = pair + second;
    const auto weights = [&](int vector) TOKENMILL_INLINE_LAMBDA {
      return load_weights(panels[vector / kParts] + pair * kPanelOutputs, second, vector % kParts);
    };
    // The shorter side of the tile stays in registers while the longer one goes by.
    constexpr bool kHoldsRows = Rows < kVectors;
    constexpr int kHeld = least(Rows, kVectors);
    constexpr int kPassing = Rows + kVectors - kHeld;
    Floats held[kHeld];
    TOKENMILL_UNROLL
    for (int i = 0; i < kHeld; ++i) held[i] = kHoldsRows ? splat(inputs[i][input]) : weights(i);
    TOKENMILL_UNROLL
    for (int j = 0; j < kPassing; ++j) {
      const Floats passing = kHoldsRows ? weights(j) : splat(inputs[j][input]);
      TOKENMILL_UNROLL
      for (int i = 0; i < kHeld; ++i) {
        Floats& sum = kHoldsRows ? sums_[i][j] : sums_[j][i];
        sum = fma(held[i], passing, sum);
      }
    }
  }

  int first_;
  int last_;
  Floats sums_[Rows][kVectors] = {};
};

inline void prepare_floats(const float* values, int count, std::byte* prepared, int rows) {
  auto* blocks = reinterpret_cast<float*>(prepared);
  for (int first = 0; first < count; first += kBlockInputs, blocks += rows * kBlockInputs) {
    TOKENMILL_UNROLL
    for (int i = 0; i < kBlockInputs; i += kLanes) {
      store(blocks + i, load_first(values + first + i, count - first - i));
    }
  }
}

/// A panel's weights for this many blocks stay in the first-level cache while all rows go by.
constexpr int kFloatSlabBlocks = 8;

/// Adds a slab's products to one panel's sums, and meanwhile fetches `upcoming_bytes` ahead.
[[gnu::noinline]] inline void multiply_float_slab(const float* weights, int blocks,
                                                  const float* inputs, int rows, bool is_first,
                                                  const std::byte* upcoming, int upcoming_bytes,
                                                  float* sums) {
  for (int row = 0, count = 0, fetched = 0; row < rows; row += count) {
    count = next_tile<kFloatRows>(rows - row);
    const auto sums_of = [&](int /*panel*/) TOKENMILL_INLINE_LAMBDA {
      return Strided<float>{sums + row * kPanelOutputs, kPanelOutputs};
    };
    with_constant<kFloatRows>(count, [&](auto tile_rows) TOKENMILL_INLINE_LAMBDA {
      FloatTile<tile_rows, 1> tile(0, 1);
      if (!is_first) tile.read(sums_of);
      for (int block = 0; block < blocks; ++block) {
        constexpr int kShare = 256;
        if (fetched < upcoming_bytes) {
          TOKENMILL_UNROLL
          for (int at = 0; at < kShare; at += 64) __builtin_prefetch(upcoming + fetched + at, 0, 2);
          fetched += kShare;
        }
        const auto weights_of = [&](int /*panel*/) TOKENMILL_INLINE_LAMBDA {
          return weights + block * kBlockInputs * kPanelOutputs;
        };
        tile.template add<float>({inputs + (block * rows + row) * kBlockInputs, kBlockInputs},
                                 kBlockInputs, weights_of, nullptr);
      }
      tile.write(sums_of);
    });
  }
}

/// Keeps a tile's sums in registers for a whole slab, and widens each weight once for all rows.
template <typename Stored>
void multiply_many_floats(PanelSet panels, const float* inputs, int rows, float* sums) {
  constexpr int kBlockValues = kBlockInputs * kPanelOutputs;
  alignas(64) float widened[kFloatSlabBlocks * kBlockValues];
  const auto slab_of = [&](int panel, int start) TOKENMILL_INLINE_LAMBDA {
    return reinterpret_cast<const Stored*>(panels.first + panel * panels.stride) +
           ptrdiff_t{start} * kBlockValues;
  };
  for (int start = 0; start < panels.blocks; start += kFloatSlabBlocks) {
    const int blocks = least(kFloatSlabBlocks, panels.blocks - start);
    for (int panel = 0; panel < panels.count; ++panel) {
      const Stored* stored = slab_of(panel, start);
      const auto* weights = reinterpret_cast<const float*>(stored);
      if constexpr (!std::is_same_v<Stored, float>) {
        for (int pair = 0; pair < blocks * kBlockValues; pair += 2 * kPanelOutputs) {
          TOKENMILL_UNROLL
          for (int i = 0; i < 2 * kParts; ++i)
            store(widened + pair + i * kLanes, load_weights(stored + pair, i / kParts, i % kParts));
        }
        weights = widened;
      }
      // Past a panel's last slab lies the first of the next tile's.
      const Stored* next =
          panel + 1 < panels.count ? slab_of(panel + 1, start) : slab_of(0, start + blocks);
      multiply_float_slab(weights, blocks, inputs + ptrdiff_t{start} * rows * kBlockInputs, rows,
                          start == 0, reinterpret_cast<const std::byte*>(next),
                          kFloatSlabBlocks * kBlockValues * sizeof(Stored),
                          sums + panel * rows * kPanelOutputs);
    }
  }
}

template <typename Stored>
void multiply_floats(PanelSet panels, const std::byte* prepared, int rows, float* sums) {
  // Wider vectors need tiles of several panels, whose slabs would not fit the cache.
  if constexpr (kVectorBytes == 32) {
    if (rows > 4 * kFloatRows) {
      return multiply_many_floats<Stored>(panels, reinterpret_cast<const float*>(prepared), rows,
                                          sums);
    }
  }
  constexpr size_t kBlockBytes = sizeof(Stored) * kBlockInputs * kPanelOutputs;
  const Strided<const float> all_inputs = {reinterpret_cast<const float*>(prepared), kBlockInputs};
  const Strided<float> all_sums = {sums, kPanelOutputs};
  for (int block = 0; block < panels.blocks; ++block) {
    const auto weights_of = [&](int panel) TOKENMILL_INLINE_LAMBDA {
      return panels.first + panel * panels.stride + block * kBlockBytes;
    };
    for (int row = 0, count = 0; row < rows; row += count) {
      count = next_tile<kFloatRows>(rows - row);
      const auto sums_of = [&](int panel) TOKENMILL_INLINE_LAMBDA {
        return all_sums.from(panel * rows + row);
      };
      with_constant<kFloatRows>(count, [&](auto tile_rows) TOKENMILL_INLINE_LAMBDA {
        using Tile = FloatTile<tile_rows>;
        for (int first = 0; first < panels.count; first += Tile::kPanels) {
          Tile tile(first, panels.count);
          if (block > 0) tile.read(sums_of);
          tile.template add<Stored>(all_inputs.from(block * rows + row), kBlockInputs, weights_of,
                                    nullptr);
          tile.write(sums_of);
        }
      });
    }
  }
}

template <typename Stored>
constexpr ProductKernels kFloatProduct = {kBlockInputs * sizeof(float), kChunkRows, prepare_floats,
                                          multiply_floats<Stored>};

}  // namespace
}  // namespace tokenmill::cpu
