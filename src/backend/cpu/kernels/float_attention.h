#pragma once

#include "backend/cpu/kernels/flash_attention.h"

// The two products of attention on fp16 or fp32 pages, in fp32.

namespace tokenmill::cpu {
namespace {

/// Queries as [16 dimensions][query][dimension], so that a tile's rows are a constant step apart.
struct QueryPanels {
  float* first;
  int count;

  TOKENMILL_INLINE float* at(int query, int dim) const {
    return first + (ptrdiff_t{dim / kPanelOutputs} * count + query) * kPanelOutputs +
           dim % kPanelOutputs;
  }
  TOKENMILL_INLINE QueryPanels from(int query) const { return {at(query, 0), count}; }
};

template <typename Stored, int Rows>
TOKENMILL_INLINE void score_keys(const KvPage& page, const ChunkPages& pages, QueryPanels queries,
                                 float* scores) {
  using Tile = FloatTile<Rows>;
  for (int first = 0; first < pages.count; first += Tile::kPanels) {
    Tile tile(first, pages.count);
    for (int dim = 0; dim < page.head_dim; dim += kPanelOutputs) {
      const size_t at = sizeof(Stored) * dim * kBlockTokens;
      if (const int member = dim / kPanelOutputs; member < Tile::kPanels)
        begin_fetching(pages.order[least(first + member, pages.count) + kPagesBegun]);
      tile.template add<Stored>(
          {queries.at(0, dim), kPanelOutputs}, least(kPanelOutputs, page.head_dim - dim),
          [&](int i) TOKENMILL_INLINE_LAMBDA { return pages.order[i] + at; },
          [&](int i) TOKENMILL_INLINE_LAMBDA { return pages.order[i + kPagesAhead] + at; });
    }
    tile.write([&](int i) TOKENMILL_INLINE_LAMBDA {
      return Strided<float>{scores + i * kBlockTokens, kChunkTokens};
    });
  }
}

template <typename Stored, int Rows>
TOKENMILL_INLINE void sum_values(const KvPage& page, const ChunkPages& pages, const float* weights,
                                 float* partials) {
  using Tile = FloatTile<Rows>;
  constexpr size_t kPanelBytes = sizeof(Stored) * kBlockTokens * kPanelOutputs;
  const int first_whole = pages.slots.begin > 0 ? 1 : 0;
  const int end_whole = pages.slots.end / kBlockTokens;
  const std::byte* const* values = pages.order + pages.count;
  const int panels = page.padded_dim / kPanelOutputs;
  for (int first = 0; first < panels; first += Tile::kPanels) {
    Tile tile(first, panels);
    for (int i = 0; i < pages.count; ++i) {
      if (first == 0) begin_fetching(values[i + kPagesBegun]);
      // A pass that is not the last looks ahead into the next one.
      const bool wraps = i + kPagesAhead >= pages.count && first + Tile::kPanels < panels;
      const std::byte* upcoming =
          wraps ? values[(i + kPagesAhead) % pages.count] + Tile::kPanels * kPanelBytes
                : values[i + kPagesAhead];
      const int start = i * kBlockTokens;
      const Strided<const float> inputs = {weights + start, kChunkTokens};
      const auto values_of = [&](int panel) TOKENMILL_INLINE_LAMBDA {
        return values[i] + panel * kPanelBytes;
      };
      if (i >= first_whole && i < end_whole) [[likely]] {
        tile.template add<Stored>(
            inputs, kBlockTokens, values_of,
            [&](int panel) TOKENMILL_INLINE_LAMBDA { return upcoming + panel * kPanelBytes; });
        continue;
      }
      // A weight of zero would not cancel a NaN, so slots that no query sees are left out.
      const int end = least(kBlockTokens, pages.slots.end - start);
#pragma GCC unroll 1
      for (int slot = at_least_zero(pages.slots.begin - start); slot < end; ++slot)
        tile.template add_one<Stored>(inputs, slot, values_of);
    }
    tile.write([&](int panel) TOKENMILL_INLINE_LAMBDA {
      return Strided<float>{partials + panel * kPanelOutputs, partial_floats(page)};
    });
  }
}

template <typename Value>
class FloatAttention {
 public:
  using Stored = Value;
  static constexpr int kRows = kFloatRows;
  static constexpr int kGroupPages = 1;

  TOKENMILL_INLINE FloatAttention(const AttentionTask& task, float* room)
      : task_(task), queries_{room, task.tokens * task.group} {
    for (int query = 0; query < queries_.count; ++query) {
      fetch_query_ahead(task, task.queries, query);
      const float* source = task.queries + query_offset(task, query);
      for (int i = 0; i < task.page.head_dim; i += kLanes) {
        store(queries_.at(query, i), load_first(source + i, task.page.head_dim - i) * task.scale);
      }
    }
  }

  template <int Rows>
  void attend(const ChunkPages& pages, const QueryTile& tile) const {
    score_keys<Stored, Rows>(task_.page, pages, queries_.from(tile.first), tile.scores);
    for (int row = 0; row < Rows; ++row) weigh_row(task_, tile, row, pages.count * kBlockTokens);
    sum_values<Stored, Rows>(task_.page, pages, tile.scores, tile.partials);
  }

 private:
  const AttentionTask& task_;
  QueryPanels queries_;
};

}  // namespace
}  // namespace tokenmill::cpu
