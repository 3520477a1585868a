#pragma once

#include "backend/cpu/kernels/kv_store.h"

// The query heads that share a KV head, over one or more tokens, are the rows of two small matrix
// products per page. Scores are kept in base 2.

namespace tokenmill::cpu {
namespace {

static_assert(kBlockTokens == kPanelOutputs && kFloatRows <= kMaxTileQueries);

constexpr int kChunkPages = kChunkTokens / kBlockTokens;
/// Pages are prefetched whole this far ahead, and twice as far ahead only begun.
constexpr int kPagesAhead = 4;
constexpr int kPagesBegun = 2 * kPagesAhead;

/// Asks for the first lines of a page's keys or values, so that the hardware's prefetcher, which
/// can have more misses in flight than software, takes up the rest.
TOKENMILL_INLINE void begin_fetching(const std::byte* half) {
  TOKENMILL_UNROLL
  for (int line = 0; line < 4; ++line) __builtin_prefetch(half + line * 64, 0, 2);
}

/// Positions, or slots of a run of pages, from `begin` up to `end`.
struct Seen {
  int begin;
  int end;
};

TOKENMILL_INLINE int position_of(const AttentionTask& task, int query) {
  return task.first_position + query / task.group;
}

TOKENMILL_INLINE int first_seen(const AttentionTask& task, int query) {
  return at_least_zero(position_of(task, query) + 1 - task.window);
}

/// The keys and then the values that a tile's queries see in one chunk, in the order they are read,
/// and what is read after them.
struct ChunkPages {
  int start;  ///< The first page's first position.
  int count;
  /// Only these slots are known to hold keys and values. The others may hold any bits.
  Seen slots;
  const std::byte* order[2 * kChunkPages + kPagesBegun];

  /// `seen` is from the first query's first position to the last one's last, in any chunk.
  TOKENMILL_INLINE ChunkPages(const AttentionTask& task, int chunk, Seen seen) {
    const int begin = seen.begin > chunk * kChunkTokens ? seen.begin : chunk * kChunkTokens;
    const int first = begin / kBlockTokens;
    const int last = (seen.end - 1) / kBlockTokens;
    const auto keys = [&](int page) {
      return task.pages + task.blocks[least(page, last)] * task.block_stride;
    };
    start = first * kBlockTokens;
    slots = {begin - start, least(seen.end, (chunk + 1) * kChunkTokens) - start};
    count = (slots.end + kBlockTokens - 1) / kBlockTokens;
    for (int i = 0; i < count; ++i) {
      order[i] = keys(first + i);
      order[count + i] = order[i] + task.page.values_at;
    }
    for (int i = 0; i < kPagesBegun; ++i) order[2 * count + i] = keys(first + count + i);
  }
};

/// Multiplies each token's entry by the int8 scale stored for it.
inline void apply_token_scales(const std::byte* const* halves, int pages, const KvPage& page,
                               float* row) {
  for (int i = 0; i < pages; ++i, row += kBlockTokens) {
    const std::byte* scales = halves[i] + page.values_at - kTokenScaleBytes;
    TOKENMILL_UNROLL
    for (int at = 0; at < kBlockTokens; at += kLanes) {
      store(row + at, load(row + at) * load(scales + at * sizeof(float)));
    }
  }
}

inline void cap_scores(float* scores, int count, float cap) {
  for (int i = 0; i < count; i += kLanes) store(scores + i, soft_cap(load(scores + i), cap));
}

/// Turns the scores that are seen into weights and the rest, up to `count`, into zeros. Writes the
/// greatest score and the weights' sum to `statistics`. A position always falls in the same lane,
/// so the zeros change no bit of the sum.
inline void weigh_scores(float* scores, Seen seen, int count, float* statistics) {
  const int first_page = seen.begin / kBlockTokens * kBlockTokens;
  const float any = scores[seen.begin];
  for (int i = first_page; i < seen.begin; ++i) scores[i] = any;
  for (int i = seen.end; i < round_up(seen.end, kBlockTokens); ++i) scores[i] = any;
  Floats greatest[kParts];
  TOKENMILL_UNROLL
  for (Floats& part : greatest) part = splat(any);
  for (int i = first_page; i < seen.end; i += kBlockTokens) {
    TOKENMILL_UNROLL
    for (int part = 0; part < kParts; ++part)
      greatest[part] = max(load(scores + i + part * kLanes), greatest[part]);
  }
  TOKENMILL_UNROLL
  for (int part = 1; part < kParts; ++part) greatest[0] = max(greatest[part], greatest[0]);
  const Floats shift = lane_max(greatest[0]);
  Floats sum = {};
  const auto weigh_edge = [&](int i) TOKENMILL_INLINE_LAMBDA {
    const Ints slots = lane_numbers() + i;
    const Floats weights = ((slots >= seen.begin) & (slots < seen.end)) != 0
                               ? exp2_of_negative(load(scores + i) - shift)
                               : Floats{};
    store(scores + i, weights);
    sum += weights;
  };
  int i = 0;
  for (; i < seen.begin; i += kLanes) weigh_edge(i);
  for (; i + kLanes <= seen.end; i += kLanes) {
    const Floats weights = exp2_of_negative(load(scores + i) - shift);
    store(scores + i, weights);
    sum += weights;
  }
  for (; i < count; i += kLanes) weigh_edge(i);
  statistics[0] = shift[0];
  statistics[1] = lane_sum(sum)[0];
}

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

/// One chunk's partial results for Rows queries, each of which sees the slots `seen[row]`.
template <typename Stored, int Rows>
void attend_tile(const AttentionTask& task, const ChunkPages& pages, QueryPanels queries,
                 const Seen* seen, float* scores, float* partials) {
  const KvPage& page = task.page;
  constexpr bool kScaled = std::is_same_v<Stored, int8_t>;
  if constexpr (kScaled) {
    for (int i = 0; i < 2 * pages.count; ++i)
      prefetch<1>(pages.order[i] + page.values_at - kTokenScaleBytes);
  }
  score_keys<Stored, Rows>(page, pages, queries, scores);
  for (int row = 0; row < Rows; ++row) {
    float* weights = scores + row * kChunkTokens;
    if constexpr (kScaled) apply_token_scales(pages.order, pages.count, page, weights);
    if (task.softcap != 0) cap_scores(weights, pages.count * kBlockTokens, task.softcap);
    weigh_scores(weights, seen[row], pages.count * kBlockTokens,
                 partials + row * partial_floats(page) + page.padded_dim);
    if constexpr (kScaled)
      apply_token_scales(pages.order + pages.count, pages.count, page, weights);
  }
  sum_values<Stored, Rows>(page, pages, scores, partials);
}

inline void merge_partial(const float* partial, int dim, bool first, float* total) {
  if (first) {
    for (int i = 0; i <= dim; i += kLanes) store(total + i, load(partial + i));
    return;
  }
  const Floats greatest = max(splat(partial[dim]), splat(total[dim]));
  const Floats old_share = exp2_of_negative(total[dim] - greatest);
  const Floats new_share = exp2_of_negative(partial[dim] - greatest);
  for (int i = 0; i <= dim; i += kLanes) {
    store(total + i, fma(load(partial + i), new_share, load(total + i) * old_share));
  }
  total[dim] = greatest[0];
}

TOKENMILL_INLINE ptrdiff_t query_offset(const AttentionTask& task, int query) {
  return ptrdiff_t{query / task.group} * task.token_stride +
         query % task.group * task.page.head_dim;
}

inline void write_attended(const AttentionTask& task, int query, const float* total) {
  const int dim = task.page.head_dim;
  const float inverse = 1 / total[task.page.padded_dim + 1];
  float* output = task.output + query_offset(task, query);
  const float* gates = task.gates != nullptr ? task.gates + query_offset(task, query) : nullptr;
  for (int i = 0; i < dim; i += kLanes) {
    Floats result = load(total + i) * inverse;
    if (gates != nullptr) result /= inverse_sigmoid(load_first(gates + i, dim - i));
    store_first(output + i, result, dim - i);
  }
}

TOKENMILL_INLINE float* partial_of(const AttentionTask& task, int chunk, int query) {
  return task.partials +
         (ptrdiff_t{chunk - task.first_partial_chunk} * task.partial_queries + query) *
             partial_floats(task.page);
}

template <typename Stored>
void attend(const AttentionTask& task, float* scratch) {
  const KvPage& page = task.page;
  const int count = task.tokens * task.group;
  const int stride = partial_floats(page);
  const QueryPanels queries = {scratch, count};
  const Strided<float> totals = {scratch + ptrdiff_t{count} * stride, stride};
  float* tile_partials = totals[count];
  float* scores = tile_partials + kMaxTileQueries * stride;

  for (int query = 0; query < count; ++query) {
    const float* source = task.queries + query_offset(task, query);
    for (int i = 0; i < page.head_dim; i += kLanes) {
      store(queries.at(query, i), load_first(source + i, page.head_dim - i) * task.scale);
    }
  }

  for (int chunk = task.first_chunk; chunk < task.end_chunk; ++chunk) {
    const int start = chunk * kChunkTokens;
    const int first_seeing = at_least_zero(start - task.first_position) * task.group;
    const int end_seeing =
        least(task.tokens, start + kChunkTokens - 1 - task.first_position + task.window) *
        task.group;
    for (int first = first_seeing, rows = 0; first < end_seeing; first += rows) {
      rows = next_float_tile(end_seeing - first);
      const ChunkPages pages(task, chunk,
                             {first_seen(task, first), position_of(task, first + rows - 1) + 1});
      Seen seen[kFloatRows];
      for (int row = 0; row < rows; ++row) {
        seen[row] = {at_least_zero(first_seen(task, first + row) - pages.start),
                     least(pages.slots.end, position_of(task, first + row) + 1 - pages.start)};
      }
      if (chunk == task.first_chunk && first == first_seeing) {
        for (int i = 0; i < kPagesBegun; ++i) begin_fetching(pages.order[i]);
      }
      float* partials = task.partials != nullptr ? partial_of(task, chunk, first) : tile_partials;
      with_constant<kFloatRows>(rows, [&](auto tile_rows) {
        attend_tile<Stored, tile_rows>(task, pages, queries.from(first), seen, scores, partials);
      });
      if (task.partials != nullptr) continue;
      for (int row = 0; row < rows; ++row) {
        merge_partial(partials + row * stride, page.padded_dim,
                      first_seen(task, first + row) >= start, totals[first + row]);
      }
    }
  }
  if (task.partials != nullptr) return;
  for (int query = 0; query < count; ++query) write_attended(task, query, totals[query]);
}

inline void merge_chunks(const AttentionTask& task, float* total) {
  const int count = task.tokens * task.group;
  for (int query = 0; query < count; ++query) {
    const int first = first_seen(task, query) / kChunkTokens;
    const int last = position_of(task, query) / kChunkTokens;
    for (int chunk = first; chunk <= last; ++chunk) {
      merge_partial(partial_of(task, chunk, query), task.page.padded_dim, chunk == first, total);
    }
    write_attended(task, query, total);
  }
}

}  // namespace
}  // namespace tokenmill::cpu
