#include "backend/cpu/paged_attention.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace tokenmill::cpu {
namespace {

/// Queries that share one pass over a head's keys and values.
constexpr int kTaskQueries = 96;

/// With fewer tasks than this for each thread, long ones are split by chunks.
constexpr int kTasksPerThread = 6;

/// Room for partial results: those of this many tokens at the full context, or this many floats.
constexpr size_t kSplitTokens = 4;
constexpr size_t kLeastPartialFloats = 4 << 20;

int window_start(int position, int window) {
  return window == 0 ? 0 : std::max(0, position + 1 - window);
}

bool looks_ahead(const PagedAttention::Call& call) {
  return call.layer.ahead > 0 && !call.batch.horizons.empty();
}

struct ChunkRange {
  int first = 0;
  int end = 0;

  int size() const { return std::max(0, end - first); }
};

/// Chunks before the only row of both sequences that both see whole, and in the same blocks.
ChunkRange shared_chunks(const PagedAttention::Call& call, const Batch::Sequence& a,
                         const Batch::Sequence& b) {
  constexpr int kChunkBlocks = kChunkTokens / kBlockTokens;
  if (a.row_count != 1 || b.row_count != 1) return {};
  const Batch& batch = call.batch;
  if (looks_ahead(call)) return {};
  const auto [earlier, later] =
      std::minmax(batch.positions[a.first_row], batch.positions[b.first_row]);
  const int first = ceil_div(window_start(later, call.layer.window), kChunkTokens);
  const int end = earlier / kChunkTokens;
  if (first >= end) return {};
  const BlockId* table = batch.table(a, call.layer.group);
  const BlockId* differs = std::mismatch(table + first * kChunkBlocks, table + end * kChunkBlocks,
                                         batch.table(b, call.layer.group) + first * kChunkBlocks)
                               .first;
  return {first, static_cast<int>(differs - table) / kChunkBlocks};
}

int query_count(const AttentionTask& task) {
  return task.tokens * task.group;
}

int positions_read(const AttentionTask& task) {
  int end = task.first_position + task.tokens;
  if (task.horizons != nullptr)
    end = std::min(end + task.ahead, task.horizons[task.tokens - 1] + 1);
  return std::min(task.end_chunk * kChunkTokens, end) -
         std::max(task.first_chunk * kChunkTokens, window_start(task.first_position, task.window));
}

int64_t cost_of(const AttentionTask& task) {
  return int64_t{std::min(positions_read(task), task.window + task.ahead)} * query_count(task);
}

}  // namespace

size_t PagedAttention::block_bytes(const AttentionShape& shape, KvType type) {
  size_t most = 0;
  for (int index = 0; index < shape.layouts(); ++index) {
    const HeadLayout layout = shape.layout(index);
    // An odd number of pages, so that one head's pages do not all fall on the same cache sets.
    const size_t pages = layout.layers * layout.kv_heads | (shape.layouts() == 1 ? 1 : 0);
    most = std::max(most, pages * kv_page(type, layout.head_dim, shape.is_latent).bytes);
  }
  // Pages of several sizes have no odd number in common, so a few cache lines do the same.
  return most + (shape.layouts() == 1 ? 0 : 17 * 64);
}

PagedAttention::PagedAttention(const AttentionShape& shape, int layout, KvType type,
                               BlockMemory blocks, const Limits& limits, const Kernels& kernels,
                               ThreadPool& pool, Arena& arena)
    : shape_(shape.layout(layout)),
      page_(kv_page(type, shape_.head_dim, shape.is_latent)),
      blocks_(blocks),
      group_(shape_.heads / shape_.kv_heads),
      task_tokens_(std::max(1, kTaskQueries / group_)),
      kernels_(kernels.attention(type)),
      pool_(pool) {
  for (int worker = 0; worker < pool.size(); ++worker) {
    scratch_.push_back(
        arena.allocate<float>(attention_scratch_floats(page_, task_tokens_ * group_)));
  }
  const size_t token_partials = static_cast<size_t>(shape_.heads) *
                                ceil_div(limits.context, kChunkTokens) * partial_floats(page_);
  const size_t partial_count = std::max(kLeastPartialFloats, kSplitTokens * token_partials);
  partials_ = {arena.allocate<float>(partial_count), partial_count};
  const size_t whole_tasks = static_cast<size_t>(limits.rows) * shape_.kv_heads;
  const size_t extra_pieces = size_t{kTasksPerThread} * pool.size();
  tasks_.reserve(3 * whole_tasks + extra_pieces);
  merges_.reserve(whole_tasks);
}

std::byte* PagedAttention::first_page(int layer, int head) const {
  return blocks_.first + static_cast<size_t>(layer * shape_.kv_heads + head) * page_.bytes;
}

void PagedAttention::rotate_and_store(const Batch& batch, const Attention& layer,
                                      const AttentionRows& rows) {
  const size_t dim = shape_.head_dim;
  const int pairs = layer.rotated_pairs.value_or(shape_.head_dim / 2);
  const auto page_of = [&](const Batch::Sequence& sequence, int row, int head) {
    const BlockId block = batch.table(sequence, layer.group)[batch.positions[row] / kBlockTokens];
    return first_page(layer.layer, head) + block * blocks_.block_bytes;
  };
  const auto store = [&](const Batch::Sequence& sequence, int row, int head) {
    const size_t at = (static_cast<size_t>(row) * shape_.kv_heads + head) * dim;
    kernels_.rotate_and_store(
        {page_, page_of(sequence, row, head), batch.positions[row] % kBlockTokens, group_,
         rows.queries + at * group_, layer.stores ? rows.keys + at : nullptr,
         layer.stores ? rows.values + at : nullptr,
         rows.rotations + static_cast<size_t>(row) * rows.rotations_stride, pairs,
         layer.first_rotated, layer.adjacent_pairs, rows.query_norm, rows.key_norm});
  };

  // A task reads its rows along their heads, as they lie. Heads are split only to occupy threads.
  const std::span branches = batch.branches();
  const int trunk_rows = batch.rows() - static_cast<int>(branches.size());
  const int runs = ceil_div(trunk_rows, kBlockTokens);
  const int splits = std::min(shape_.kv_heads, ceil_div(2 * pool_.size(), std::max(runs, 1)));
  const auto first_head = [&](int split) { return shape_.kv_heads * split / splits; };
  pool_.run(runs * splits, [&](int task, int /*worker*/) {
    const int first = task / splits * kBlockTokens;
    auto sequence = batch.sequences.begin();
    for (int row = first; row < std::min(first + kBlockTokens, trunk_rows); ++row) {
      while (row >= sequence->first_row + sequence->row_count) ++sequence;
      for (int head = first_head(task % splits); head < first_head(task % splits + 1); ++head) {
        store(*sequence, row, head);
      }
    }
  });
  pool_.run(static_cast<int>(branches.size()) * splits, [&](int task, int /*worker*/) {
    const Batch::Sequence& branch = branches[task / splits];
    const Batch::Sequence& trunk = batch.sequences[batch.trunks[task / splits]];
    const int row = branch.first_row;
    for (int head = first_head(task % splits); head < first_head(task % splits + 1); ++head) {
      if (layer.stores)
        std::copy_n(page_of(trunk, row, head), page_.bytes, page_of(branch, row, head));
      store(branch, row, head);
    }
  });
}

AttentionTask PagedAttention::make_task(const Call& call, const Batch::Sequence& sequence, int head,
                                        int first, int end) const {
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  const int token_stride = shape_.heads * shape_.head_dim;
  const size_t at = static_cast<size_t>(first) * token_stride + head * group_ * shape_.head_dim;
  const Attention& layer = call.layer;
  const int first_position = call.batch.positions[first];
  const int end_position = first_position + end - first;
  return {.page = page_,
          .pages = first_page(layer.layer, head),
          .block_stride = blocks_.block_bytes,
          .blocks = call.batch.table(sequence, layer.group),
          .queries = call.queries + at,
          .gates = call.gates != nullptr ? call.gates + at : nullptr,
          .output = call.output + at,
          .token_stride = token_stride,
          .group = group_,
          .tokens = end - first,
          .first_position = first_position,
          .window = layer.window != 0 ? std::min(layer.window, end_position) : end_position,
          .scale = layer.scale != 0 ? kLog2E * layer.scale
                                    : kLog2E / std::sqrt(static_cast<float>(shape_.head_dim)),
          .softcap = kLog2E * layer.softcap,
          .sinks = call.sinks != nullptr ? call.sinks + head * group_ : nullptr,
          .first_chunk = window_start(first_position, layer.window) / kChunkTokens,
          .end_chunk = call.batch.last_seen(end - 1, layer.ahead) / kChunkTokens + 1,
          .horizons = looks_ahead(call) ? &call.batch.horizons[first] : nullptr,
          .ahead = looks_ahead(call) ? layer.ahead : 0};
}

void PagedAttention::list_sequence(const Call& call, const Batch::Sequence& sequence,
                                   bool logit_rows_only) {
  const std::vector<int32_t>& logit_rows = call.batch.logit_rows;
  for (int head = 0; head < shape_.kv_heads; ++head) {
    // Later tokens cost more, so they go first and the cheap ones fill in at the end.
    for (int end = sequence.first_row + sequence.row_count; end > sequence.first_row;
         end -= task_tokens_) {
      const int first = std::max(sequence.first_row, end - task_tokens_);
      const auto wanted = std::lower_bound(logit_rows.begin(), logit_rows.end(), first);
      if (logit_rows_only && (wanted == logit_rows.end() || *wanted >= end)) continue;
      tasks_.push_back(make_task(call, sequence, head, first, end));
    }
  }
}

float* PagedAttention::take_partials(size_t count) {
  const size_t floats = count * partial_floats(page_);
  if (floats > partials_.size() - partials_taken_) return nullptr;
  return &partials_[std::exchange(partials_taken_, partials_taken_ + floats)];
}

size_t PagedAttention::list_prefix_sharers(const Call& call,
                                           std::span<const Batch::Sequence> sequences) {
  // The shared task counts its rows as positions after the prefix, which must stay in one block.
  const auto most =
      std::min<size_t>({sequences.size(), kBlockTokens, static_cast<size_t>(task_tokens_)});
  const Batch::Sequence& leader = sequences[0];
  ChunkRange common;
  size_t count = 1;
  for (; count < most; ++count) {
    ChunkRange range = shared_chunks(call, leader, sequences[count]);
    if (count > 1) range = {std::max(range.first, common.first), std::min(range.end, common.end)};
    if (2 * range.size() <= common.size()) break;
    common = range;
  }
  if (count == 1) return 0;
  const auto [earliest, latest] =
      std::ranges::minmax(std::span(call.batch.positions).subspan(leader.first_row, count));
  const int first_chunk = window_start(earliest, call.layer.window) / kChunkTokens;
  const size_t chunks = latest / kChunkTokens + 1 - first_chunk;
  const int queries = static_cast<int>(count) * group_;
  float* partials = take_partials(shape_.kv_heads * chunks * queries);
  if (partials == nullptr) return 0;

  for (int head = 0; head < shape_.kv_heads; ++head) {
    const auto list = [&](AttentionTask task, size_t sharer, ChunkRange range) {
      task.first_chunk = range.first;
      task.end_chunk = range.end;
      task.partials =
          partials + (head * chunks * queries + sharer * group_) * partial_floats(page_);
      task.partial_queries = queries;
      task.first_partial_chunk = first_chunk;
      if (range.size() > 0) tasks_.push_back(task);
    };
    AttentionTask shared =
        make_task(call, leader, head, leader.first_row, leader.first_row + static_cast<int>(count));
    shared.first_position = common.end * kChunkTokens;
    shared.window = shared.first_position + shared.tokens;
    list(shared, 0, common);
    for (size_t i = 0; i < count; ++i) {
      const int row = sequences[i].first_row;
      const AttentionTask own = make_task(call, sequences[i], head, row, row + 1);
      list(own, i, {own.first_chunk, common.first});
      list(own, i, {common.end, own.end_chunk});
      merges_.push_back(tasks_.back());
    }
  }
  return count;
}

void PagedAttention::split_long_tasks() {
  if (pool_.size() == 1) return;
  int64_t total = 0;
  for (const AttentionTask& task : tasks_) total += cost_of(task);
  const int64_t share = total / (kTasksPerThread * pool_.size()) + 1;
  const size_t whole_tasks = tasks_.size();
  for (size_t i = 0; i < whole_tasks; ++i) {
    AttentionTask task = tasks_[i];
    const int first = task.first_chunk;
    const int chunks = task.end_chunk - first;
    const auto pieces = static_cast<int>(std::min<int64_t>(chunks, ceil_div(cost_of(task), share)));
    if (pieces < 2) continue;
    if (task.partials == nullptr) {
      task.partial_queries = query_count(task);
      task.first_partial_chunk = first;
      task.partials = take_partials(static_cast<size_t>(chunks) * task.partial_queries);
      if (task.partials == nullptr) continue;
      merges_.push_back(task);
    }
    for (int piece = 0; piece < pieces; ++piece) {
      task.first_chunk = first + chunks * piece / pieces;
      task.end_chunk = first + chunks * (piece + 1) / pieces;
      (piece == 0 ? tasks_[i] : tasks_.emplace_back()) = task;
    }
  }
}

void PagedAttention::attend(const Call& call, bool logit_rows_only) {
  tasks_.clear();
  merges_.clear();
  partials_taken_ = 0;
  // Chunks are merged in the same order however they are grouped, so none of this changes a bit.
  for (std::span left = call.batch.sequences; !left.empty();) {
    const size_t sharers = list_prefix_sharers(call, left);
    if (sharers == 0) list_sequence(call, left[0], logit_rows_only);
    left = left.subspan(std::max<size_t>(sharers, 1));
  }
  split_long_tasks();
  pool_.run(static_cast<int>(tasks_.size()),
            [this](int task, int worker) { kernels_.attend(tasks_[task], scratch_[worker]); });
  pool_.run(static_cast<int>(merges_.size()),
            [this](int task, int worker) { kernels_.merge(merges_[task], scratch_[worker]); });
}

double PagedAttention::bytes_read() const {
  double positions = 0;
  for (const AttentionTask& task : tasks_) positions += positions_read(task);
  return positions * page_.bytes / kBlockTokens;
}

double PagedAttention::operations() const {
  double scores = 0;
  for (const AttentionTask& task : tasks_) scores += static_cast<double>(cost_of(task));
  return scores * 4 * page_.head_dim;
}

}  // namespace tokenmill::cpu
