#pragma once

#include "backend/cpu/kernels/flash_attention.h"
#include "backend/cpu/kernels/rotated_inputs.h"
#include "backend/cpu/planes.h"

// The two products of attention on 8-bit pages, in integers. Queries are rounded to eight bits, and
// so are the softmax weights, after taking in the values' scales. A slot that a query does not see
// has a weight of zero, which cancels whatever integers the slot holds.

namespace tokenmill::cpu {
namespace {

/// Of a page, sixteen dimensions of all keys, or all tokens of sixteen dimensions of the values.
constexpr int kSquareSteps = 4;
constexpr int kSquareBytes = kSquareSteps * kPlaneBytes;

/// The most squares that fit in the registers beside `rows` rows.
constexpr int tile_squares(int rows) {
  int squares = kPanelStreams;
  while (squares > 1 && (rows * squares > kRotatedRows * kIntegerPanels ||
                         (rows > 1 && (rows + 1) * squares * kParts >= kRegisters))) {
    squares /= 2;
  }
  return squares;
}

template <int Count>
struct Squares {
  const std::byte* each[Count];

  TOKENMILL_INLINE Words codes(int step, int part) const {
    return load<Words>(each[part / kParts] + step * kPlaneBytes + part % kParts * kVectorBytes);
  }
};

/// Sixteen dimensions of a query.
struct QueryBlock {
  int8_t codes[kPanelOutputs];
  int32_t seed;     ///< Takes off what keys being 128 more than their levels adds.
  int32_t factors;  ///< Each 16-bit lane's multiple of the scale.
  float scale;      ///< Of the whole query.
};

/// Writes every `stride`th block.
inline void round_query(const float* values, const KvPage& page, float factor, QueryBlock* blocks,
                        int stride) {
  const float scale = greatest_magnitude(values, page.head_dim) /
                      (kNarrowSums ? bounded_range(page.padded_dim) : 127);
  const float inverse = 1 / scale;
  Ints total = {};
  for (int first = 0; first < page.padded_dim; first += kPanelOutputs) {
    QueryBlock& block = blocks[first / kPanelOutputs * stride];
    Floats parts[kParts];
    TOKENMILL_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const int at = first + part * kLanes;
      parts[part] = load_first(values + at, page.head_dim - at) * inverse;
    }
    if constexpr (kNarrowSums) {
      const Ints factors = lane_factors(parts);
      block.factors = as_narrow_lanes(factors);
      for (Floats& part : parts) part /= to_floats(factors);
      total = Ints{};
    }
    TOKENMILL_UNROLL
    for (int part = 0; part < kParts; ++part) {
      store_bytes(block.codes + part * kLanes, nearest(parts[part]));
      total += nearest(parts[part]) * -kKeyCentre;
    }
    if constexpr (kNarrowSums) block.seed = as_narrow_lanes(sum_per_narrow_lane(total));
  }
  if constexpr (!kNarrowSums) blocks->seed = lane_sum(total)[0];
  blocks->scale = scale * factor;
}

/// Weights share a scale over this many pages, counted from position 0: as many as pay for
/// applying it, or for 16-bit sums as many as fit in one.
constexpr int kWeightPages = kNarrowSums ? 1 : 4;

struct WeightRow {
  int8_t codes[kChunkTokens];  ///< Unsigned.
  float scales[kChunkPages / kWeightPages];
};

/// Weights are rounded this many at a time.
constexpr int kWeightRun = 4 * kBlockTokens;

/// Lane i becomes the greatest value of group i or, with 16-bit sums, the greater of its two sums.
template <typename Vector, int Groups>
TOKENMILL_INLINE Vector group_sizes(const Vector (&groups)[Groups]) {
  if constexpr (kNarrowSums) {
    const auto pair_sums = [](Vector a, Vector b) TOKENMILL_INLINE_LAMBDA {
      return __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14) +
             __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
    };
    const Vector early = pair_sums(groups[0], groups[1]);
    const Vector late = pair_sums(groups[2], groups[3]);
    const Vector first = __builtin_shufflevector(early, late, 0, 2, 8, 10, 4, 6, 12, 14);
    const Vector second = __builtin_shufflevector(early, late, 1, 3, 9, 11, 5, 7, 13, 15);
    return max(first + swapped<4>(first), second + swapped<4>(second));
  } else {
    return lane_max(groups[0]);
  }
}

inline void round_weights(const float* weights, const KvPage& page, const ChunkPages& pages,
                          WeightRow& rounded) {
  constexpr int kVectors = kWeightRun / kLanes;
  constexpr int kGroupVectors = kWeightPages * kParts;
  constexpr int kGroups = kVectors / kGroupVectors;
  // The eight weights of a 16-bit sum add up to 255 at most, once rounded.
  constexpr float kLevels = kNarrowSums ? 251 : kSignedCodes ? 127 : 255;
  constexpr float kLeastWeight = 1e-35F;
  // Codes are narrowed as signed bytes, and moved back up afterwards.
  constexpr int kShift = kSignedCodes ? 0 : 128;
  const std::byte* const* values = pages.order + pages.count;
  for (int first = 0; first < pages.count * kBlockTokens; first += kWeightRun) {
    Floats scaled[kVectors];
    Floats sizes[kGroups];
    TOKENMILL_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const std::byte* scales = token_scales(page, values[first / kBlockTokens + i / kParts]);
      // The scale of a slot that is not seen may be NaN.
      scaled[i] = max(load(weights + first + i * kLanes) * load(scales + i % kParts * kVectorBytes),
                      Floats{});
      Floats& size = sizes[i / kGroupVectors];
      size = i % kGroupVectors == 0 ? scaled[i]
             : kNarrowSums          ? size + scaled[i]
                                    : max(size, scaled[i]);
    }
    const Floats steps = fma(group_sizes(sizes), splat(1 / kLevels), splat(kLeastWeight));
    const Floats inverses = 1.0F / steps;
    std::memcpy(rounded.scales + first / kWeightRun * kGroups, &steps, kGroups * sizeof(float));
    Ints codes[kVectors];
    TOKENMILL_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      codes[i] = as<Ints>(fma(scaled[i], splat(inverses[i / kGroupVectors]), splat(kRounder))) -
                 (as<int32_t>(kRounder) + kShift);
    }
    TOKENMILL_UNROLL
    for (int i = 0; i < kWeightRun; i += kBlockInputs) {
      store_block_codes(rounded.codes + first + i, codes + i / kLanes);
    }
    TOKENMILL_UNROLL
    for (int i = first; i < first + kWeightRun; i += kVectorBytes) {
      store(rounded.codes + i, load<Words>(rounded.codes + i) ^ in_every_byte(kShift));
    }
  }
}

class IntegerAttention {
 public:
  using Stored = int8_t;
  static constexpr int kRows = kRotatedRows;
  static constexpr int kGroupPages = kWeightPages;

  TOKENMILL_INLINE IntegerAttention(const AttentionTask& task, float* room)
      : task_(task),
        queries_(reinterpret_cast<QueryBlock*>(room)),
        count_(task.tokens * task.group) {
    for (int query = 0; query < count_; ++query) {
      fetch_query_ahead(task, task.queries, query);
      round_query(task.queries + query_offset(task, query), task.page, task.scale, queries_ + query,
                  count_);
    }
  }

  template <int Rows>
  void attend(const ChunkPages& pages, const QueryTile& tile) const {
    score_keys<Rows>(pages, tile);
    WeightRow weights[Rows];
    const int count = (pages.count * kBlockTokens + kWeightRun - 1) / kWeightRun * kWeightRun;
    for (int row = 0; row < Rows; ++row) weigh_row(task_, tile, row, count);
    for (int row = 0; row < Rows; ++row) {
      round_weights(tile.scores + row * kChunkTokens, task_.page, pages, weights[row]);
    }
    sum_values<Rows>(pages, weights, tile);
  }

 private:
  /// Fetches what is read some pages after entry `index` of the order.
  TOKENMILL_INLINE void fetch_ahead(const ChunkPages& pages, int index, int square) const {
    if (square == 0) {
      begin_fetching(pages.order[least(index + kPagesBegun, 2 * pages.count + kPagesBegun - 1)]);
      prefetch<1>(token_scales(task_.page, pages.order[index + kPagesAhead]));
    }
    prefetch<kSquareBytes>(pages.order[index + kPagesAhead] + square * kSquareBytes);
  }

  /// A tile that runs past the last page reads what follows it in the order, and no one its scores.
  template <int Rows>
  TOKENMILL_INLINE void score_keys(const ChunkPages& pages, const QueryTile& tile) const {
    constexpr int kPages = tile_squares(Rows);
    const KvPage page = task_.page;
    const QueryBlock* const first_blocks = queries_ + tile.first;
    for (int first = 0; first < pages.count; first += kPages) {
      Ints totals[Rows][kPages * kParts];
      for_each_sum(totals, [&](Ints& total, int row, int /*part*/) TOKENMILL_INLINE_LAMBDA {
        total = kNarrowSums ? Ints{} : splat(first_blocks[row].seed);
      });
      const QueryBlock* blocks = first_blocks;
#pragma GCC unroll 1
      for (int square = 0; square < page.padded_dim / kPanelOutputs; ++square, blocks += count_) {
        Squares<kPages> keys;
        TOKENMILL_UNROLL
        for (int i = 0; i < kPages; ++i) {
          keys.each[i] = pages.order[first + i] + square * kSquareBytes;
          if (tile.is_cold) fetch_ahead(pages, first + i, square);
        }
        if constexpr (kNarrowSums) {
          Ints sums[Rows][kPages * kParts];
          for_each_sum(sums, [&](Ints& sum, int row, int /*part*/)
                                 TOKENMILL_INLINE_LAMBDA { sum = splat(blocks[row].seed); });
          add_steps<0, kSquareSteps>(keys, blocks, sums);
          for_each_sum(totals, [&](Ints& total, int row, int part) TOKENMILL_INLINE_LAMBDA {
            total = pinned(total + widen(sums[row][part], splat(blocks[row].factors)));
          });
        } else {
          add_steps<0, kSquareSteps>(keys, blocks, totals);
        }
      }
      for_each_sum(totals, [&](Ints total, int row, int part) TOKENMILL_INLINE_LAMBDA {
        const std::byte* scales = token_scales(page, pages.order[first + part / kParts]);
        store(tile.scores + row * kChunkTokens + first * kBlockTokens + part * kLanes,
              to_floats(total) * first_blocks[row].scale *
                  load(scales + part % kParts * kVectorBytes));
      });
    }
  }

  template <int Rows>
  TOKENMILL_INLINE void sum_values(const ChunkPages& pages, const WeightRow* weights,
                                   const QueryTile& tile) const {
    constexpr int kSquares = tile_squares(Rows);
    const int squares = task_.page.padded_dim / kPanelOutputs;
    for (int first = 0; first < squares; first += kSquares) {
      // A tile that runs past the last dimension repeats it.
      const auto square_of = [&](int i) TOKENMILL_INLINE_LAMBDA {
        return i == 0 ? first : least(first + i, squares - 1);
      };
      Floats sums[Rows][kSquares * kParts] = {};
#pragma GCC unroll 1
      for (int group = 0; group * kWeightPages < pages.count; ++group) {
        Ints totals[Rows][kSquares * kParts] = {};
        const int end =
            kWeightPages == 1 ? group + 1 : least((group + 1) * kWeightPages, pages.count);
        for (int page = group * kWeightPages; page < end; ++page) {
          if (tile.is_cold && first == 0) {
            for (int i = 0; i < squares; ++i) fetch_ahead(pages, pages.count + page, i);
          }
          Squares<kSquares> values;
          TOKENMILL_UNROLL
          for (int i = 0; i < kSquares; ++i) {
            values.each[i] = pages.order[pages.count + page] + square_of(i) * kSquareBytes;
          }
          add_steps<0, kSquareSteps, true>(
              values, CodesFrom<WeightRow>{weights, page * kBlockTokens}, totals);
        }
        for_each_sum(sums, [&](Floats& sum, int row, int part) TOKENMILL_INLINE_LAMBDA {
          sum = pinned(
              fma(to_floats(widen(totals[row][part])), splat(weights[row].scales[group]), sum));
        });
      }
      for_each_sum(sums, [&](Floats sum, int row, int part) TOKENMILL_INLINE_LAMBDA {
        store(tile.partials + row * partial_floats(task_.page) +
                  square_of(part / kParts) * kPanelOutputs + part % kParts * kLanes,
              sum);
      });
    }
  }

  const AttentionTask& task_;
  QueryBlock* queries_;  ///< [16 dimensions][query]
  int count_;
};

}  // namespace
}  // namespace tokenmill::cpu
