#pragma once

#include "backend/cpu/kernels/kv_store.h"
#include "backend/cpu/kernels/latent_values.h"

// The query heads that share a KV head, over one or more tokens, are the rows of two small matrix
// products per page, which depend on the pages' type. Scores are kept in base 2.

namespace tokenmill::cpu {
namespace {

static_assert(kBlockTokens == kPanelOutputs);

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

TOKENMILL_INLINE int last_seen(const AttentionTask& task, int query) {
  const int position = position_of(task, query);
  if (task.horizons == nullptr) return position;
  return least(position + task.ahead, task.horizons[query / task.group]);
}

/// The keys and then the values that a tile's queries see in one chunk, in the order they are read,
/// and what is read after them.
struct ChunkPages {
  int start = 0;  ///< The first page's first position.
  int count = 0;
  /// Only these slots are known to hold keys and values. The others may hold any bits.
  Seen slots = {};
  const std::byte* order[2 * kChunkPages + kPagesBegun];
  const std::byte* latent_values = nullptr;  ///< Of the whole chunk, if the pages hold none.

  /// `seen` is from the first query's first position to the last one's last, in any chunk.
  /// The first page's number is a multiple of `group_pages`; pages before `seen` repeat its first.
  TOKENMILL_INLINE void find(const AttentionTask& task, int chunk, Seen seen, int group_pages) {
    const int begin = seen.begin > chunk * kChunkTokens ? seen.begin : chunk * kChunkTokens;
    const int end = least(seen.end, (chunk + 1) * kChunkTokens);
    // Most tiles see what the one before them did.
    if (begin == start + slots.begin && end == start + slots.end) return;
    const int first_held = begin / kBlockTokens;
    const int first = first_held / group_pages * group_pages;
    const int last = (seen.end - 1) / kBlockTokens;
    const auto keys = [&](int page) {
      return task.pages +
             task.blocks[page < first_held ? first_held : least(page, last)] * task.block_stride;
    };
    start = first * kBlockTokens;
    slots = {begin - start, end - start};
    count = (slots.end + kBlockTokens - 1) / kBlockTokens;
    for (int i = 0; i < count; ++i) {
      order[i] = keys(first + i);
      order[count + i] = latent_values != nullptr
                             ? latent_values + (first + i) % kChunkPages * task.page.bytes
                             : order[i] + task.page.values_at;
    }
    for (int i = 0; i < kPagesBegun; ++i) order[2 * count + i] = keys(first + count + i);
  }
};

inline void cap_scores(float* scores, int count, float cap) {
  for (int i = 0; i < count; i += kLanes) store(scores + i, soft_cap(load(scores + i), cap));
}

/// Turns the scores that are seen into weights and the rest, up to `count`, into zeros. Writes the
/// greatest score and the weights' sum to `statistics`. A position always falls in the same lane,
/// so the zeros change no bit of the sum.
inline void weigh_scores(float* scores, Seen seen, int count, float* statistics) {
  constexpr int kTogether = 4;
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
  for (; i + kTogether * kLanes <= seen.end; i += kTogether * kLanes) {
    Floats weights[kTogether];
    TOKENMILL_UNROLL
    for (int j = 0; j < kTogether; ++j) {
      weights[j] = max(load(scores + i + j * kLanes) - shift, splat(-kMaxExponent));
    }
    exp2_each(weights);
    TOKENMILL_UNROLL
    for (int j = 0; j < kTogether; ++j) {
      store(scores + i + j * kLanes, weights[j]);
      sum += weights[j];
    }
  }
  for (; i < count; i += kLanes) weigh_edge(i);
  statistics[0] = shift[0];
  statistics[1] = lane_sum(sum)[0];
}

/// Neighbouring queries against one chunk.
struct QueryTile {
  int first;
  const Seen* seen;  ///< The slots that each query sees.
  float* scores;     ///< kChunkTokens for each.
  float* partials;
  bool is_cold;  ///< Whether it is the first to read the chunk, which is then still in memory.
};

TOKENMILL_INLINE void weigh_row(const AttentionTask& task, const QueryTile& tile, int row,
                                int count) {
  float* scores = tile.scores + row * kChunkTokens;
  if (task.softcap != 0) cap_scores(scores, tile.seen[row].end, task.softcap);
  weigh_scores(scores, tile.seen[row], count,
               tile.partials + row * partial_floats(task.page) + task.page.padded_dim);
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

/// A task's queries, and its outputs, lie too far apart for the hardware to fetch them ahead.
TOKENMILL_INLINE void fetch_query_ahead(const AttentionTask& task, const float* all, int query) {
  constexpr int kQueriesAhead = 4;
  if (query + kQueriesAhead >= task.tokens * task.group) return;
  const float* head = all + query_offset(task, query + kQueriesAhead);
  for (int i = 0; i < task.page.head_dim; i += kPanelOutputs) __builtin_prefetch(head + i);
}

template <typename Stored>
void write_attended(const AttentionTask& task, int query, float* total) {
  const int dim = task.page.head_dim;
  fetch_query_ahead(task, task.output, query);
  if constexpr (std::is_same_v<Stored, int8_t>) spread_outliers(total, dim);
  float sum = total[task.page.padded_dim + 1];
  if (task.sinks != nullptr) {
    const float sink = task.sinks[query % task.group] * std::numbers::log2e_v<float>;
    sum += exp2(clamp(splat(sink - total[task.page.padded_dim]), kMaxExponent))[0];
  }
  const float inverse = 1 / sum;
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

/// Of the chunk's pages that any of the task's queries sees.
inline const std::byte* lay_out_latent_values(const AttentionTask& task, int chunk, float* room) {
  auto* values = reinterpret_cast<std::byte*>(room);
  const int first = chunk * kChunkPages;
  const int last = last_seen(task, task.tokens * task.group - 1) / kBlockTokens;
  for (int i = at_least_zero(first_seen(task, 0) / kBlockTokens - first);
       i < least(kChunkPages, last + 1 - first); ++i) {
    keys_to_values(task.page, task.pages + task.blocks[first + i] * task.block_stride,
                   values + i * task.page.bytes);
  }
  return values;
}

template <typename Products>
void attend(const AttentionTask& task, float* scratch) {
  static_assert(Products::kRows <= kMaxTileQueries);
  const KvPage& page = task.page;
  const int count = task.tokens * task.group;
  const int stride = partial_floats(page);
  const Products products(task, scratch);
  const Strided<float> totals = {scratch + ptrdiff_t{count} * stride, stride};
  float* tile_partials = totals[count];
  float* scores = tile_partials + kMaxTileQueries * stride;

  for (int chunk = task.first_chunk; chunk < task.end_chunk; ++chunk) {
    const int start = chunk * kChunkTokens;
    int first_seeing = at_least_zero(start - task.ahead - task.first_position) * task.group;
    while (first_seeing < count && last_seen(task, first_seeing) < start) ++first_seeing;
    const int end_seeing =
        least(task.tokens, start + kChunkTokens - 1 - task.first_position + task.window) *
        task.group;
    ChunkPages pages;
    if (page.values_at == 0) {
      pages.latent_values =
          lay_out_latent_values(task, chunk, scores + kMaxTileQueries * kChunkTokens);
    }
    for (int first = first_seeing, rows = 0; first < end_seeing; first += rows) {
      rows = next_tile<Products::kRows>(end_seeing - first);
      pages.find(task, chunk, {first_seen(task, first), last_seen(task, first + rows - 1) + 1},
                 Products::kGroupPages);
      Seen seen[Products::kRows];
      for (int row = 0; row < rows; ++row) {
        seen[row] = {at_least_zero(first_seen(task, first + row) - pages.start),
                     least(pages.slots.end, last_seen(task, first + row) + 1 - pages.start)};
      }
      if (chunk == task.first_chunk && first == first_seeing) {
        for (int i = 0; i < kPagesBegun; ++i) begin_fetching(pages.order[i]);
      }
      float* partials = task.partials != nullptr ? partial_of(task, chunk, first) : tile_partials;
      const QueryTile tile = {first, seen, scores, partials, first == first_seeing};
      with_constant<Products::kRows>(
          rows, [&](auto tile_rows) { products.template attend<tile_rows>(pages, tile); });
      if (task.partials != nullptr) continue;
      for (int row = 0; row < rows; ++row) {
        merge_partial(partials + row * stride, page.padded_dim,
                      first_seen(task, first + row) >= start, totals[first + row]);
      }
    }
  }
  if (task.partials != nullptr) return;
  for (int query = 0; query < count; ++query) {
    write_attended<typename Products::Stored>(task, query, totals[query]);
  }
}

template <typename Stored>
void merge_chunks(const AttentionTask& task, float* total) {
  const int count = task.tokens * task.group;
  for (int query = 0; query < count; ++query) {
    const int first = first_seen(task, query) / kChunkTokens;
    const int last = last_seen(task, query) / kChunkTokens;
    for (int chunk = first; chunk <= last; ++chunk) {
      merge_partial(partial_of(task, chunk, query), task.page.padded_dim, chunk == first, total);
    }
    write_attended<Stored>(task, query, total);
  }
}

}  // namespace
}  // namespace tokenmill::cpu
