#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/batch.h"
#include "scheduler/image_runs.h"
#include "scheduler/landmarks.h"
#include "scheduler/restore.h"

namespace tokenmill {

inline constexpr int kMaxBranches = 8;  ///< In one step.

/// Makes room in `batch`, so that filling it within these limits allocates nothing.
inline void reserve_batch(Batch& batch, int rows, int sequences, int context,
                          const CacheLayout& layout) {
  batch.tokens.reserve(rows);
  batch.positions.reserve(rows);
  batch.logit_rows.reserve(rows);
  batch.horizons.reserve(rows);
  batch.adapters.reserve(rows);
  batch.given_rows.reserve(rows);
  batch.rotary_positions.reserve(rows);
  batch.trunks.reserve(kMaxBranches);
  batch.sequences.reserve(sequences + kMaxBranches);
  const size_t tables = layout.windows.size() * blocks_for(context);
  batch.blocks.reserve(sequences * (tables + size_t{2} * layout.state_blocks) +
                       kMaxBranches * tables);
}

/// Stands last in a sequence for a token that is still being sampled, so that the next step can be
/// planned meanwhile. It must be replaced before that step is committed.
inline constexpr TokenId kPendingToken = -1;

using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

struct TenantShare;

using CacheSalt = std::shared_ptr<const std::string>;  ///< Null for none.

inline bool same_salt(const CacheSalt& a, const CacheSalt& b) {
  return a && b ? *a == *b : a == b;
}

/// A sequence's recurrent state is in `own` once it has that, and before then in `checkpoint`.
struct RecurrentState {
  BlockId own = kNoBlock;
  BlockId checkpoint = kNoBlock;  ///< In the cache, so it is only read.
  int checkpoint_at = 0;
  int folded = 0;          ///< The state's point, once the planned rows are computed.
  bool is_wanted = false;  ///< As a checkpoint.
};

/// A second guess for one position of a draft. Nothing is guessed after it.
struct Branch {
  int position;
  TokenId token;
  bool is_taken = false;  ///< It was right, and is now the draft's last token.
};

/// Computed tokens catching up with known tokens. Its owner fills in the first group of fields,
/// and afterwards only sets `paused` and appends to `tokens`: known ones between steps, and a draft
/// within one.
struct Sequence {
  std::vector<TokenId> tokens;
  int drafted = 0;  ///< So many of the last `tokens` are guesses, which never enter the cache.
  std::optional<Branch> branch;  ///< For one step. The scheduler drops it if it has no room.
  /// The first position whose logits are still wanted; those after it are wanted too. The cache
  /// holds no logits, so it supplies only positions before this one.
  int next_logit = 0;
  int priority = 0;  ///< Lower runs sooner, among the sequences of one tenant.
  uint64_t tenant = 0;
  bool paused = false;  ///< It keeps its place and its blocks, but gets no rows.
  CacheSalt cache_salt;
  std::shared_ptr<const Adapter> adapter;  ///< May be null. The salt must stand for it too.
  ImageRuns image_runs;  ///< It must be paused while one that it has yet to compute lacks its rows.

  /// Each group's first block, then each group's second, and so on; kNoBlock behind a window.
  std::vector<BlockId> blocks;
  std::vector<BlockId> branch_blocks;  ///< Each group's, for the position of a planned branch.
  int table_length = 0;                ///< The entries of `blocks` for each group.
  std::vector<NodeId> path;            ///< Its full blocks' nodes in the prefix index.
  RecurrentState state;
  Landmarks landmarks;
  std::optional<Restore> restore;  ///< While it has one, it keeps its place but gets no rows.
  int length_limit = 0;            ///< The most tokens that it will have.
  bool is_running = false;
  int computed = 0;       ///< Positions whose keys and values are in `blocks`.
  int reached = 0;        ///< The furthest position ever planned; preemption does not lower it.
  int cached_tokens = 0;  ///< Positions that the cache supplied and that it never computed.
  int preemptions = 0;
  int safe_until = 0;  ///< Before `computed` is here, it gives its blocks to no waiting sequence.
  uint64_t arrival = 0;
  TenantShare* share = nullptr;

  int known() const { return static_cast<int>(tokens.size()) - drafted; }
  int remaining() const { return known() - computed; }
  bool ends_pending() const { return known() > 0 && tokens[known() - 1] == kPendingToken; }

  void extend_draft(TokenId token) {
    tokens.push_back(token);
    ++drafted;
  }

  /// Shortens the draft to at most `length` tokens.
  void cut_draft(int length) {
    for (; drafted > length; --drafted) tokens.pop_back();
  }

  /// The draft's first `accepted` tokens become known, and the rest are dropped.
  void settle_draft(int accepted) {
    cut_draft(accepted);
    drafted = 0;
  }
};

}  // namespace tokenmill
