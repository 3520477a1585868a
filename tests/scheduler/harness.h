#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/cache_needs.h"
#include "base/error.h"
#include "scheduler/fake_store.h"
#include "scheduler/scheduler.h"
#include "support/hashing_cache.h"

namespace tokenmill {

inline std::vector<TokenId> counting(int first, int length) {
  std::vector<TokenId> tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

struct TestRequest {
  std::vector<TokenId> prompt;
  int output = 1;
  int priority = 0;
  uint64_t tenant = 0;
  std::string salt;
  bool all_logits = false;
};

struct TestDraft {
  int length = 0;
  int wrong_at = -1;
};

struct TestSequence : Sequence {
  int length = 0;
  int logits_seen = 0;  ///< The position whose logits must come next.
  int rows_computed = 0;
  int finished_at = -1;  ///< The step, counted from 1.
  bool has_sampled = false;
  bool live = true;
};

/// Drives a scheduler with the hashing model. Every step fails unless each logit row is what the
/// sequence would get alone, comes once and in order, and the blocks add up.
class Harness {
 public:
  /// With `stored`, it has a store that keeps its blocks there.
  explicit Harness(const SchedulerOptions& options, StoredBytes* stored = nullptr)
      : options_(options),
        cache_(options.kv_blocks, options.layout),
        scheduler_(with_store(stored)) {}

  FakeStore& store() { return *store_; }

  TestSequence& add(const TestRequest& request) {
    TestSequence& sequence = sequences_.emplace_back();
    sequence.tokens = request.prompt;
    sequence.length = sequence.known() + request.output;
    sequence.next_logit = sequence.logits_seen = request.all_logits ? 0 : sequence.known() - 1;
    sequence.priority = request.priority;
    sequence.tenant = request.tenant;
    if (!request.salt.empty()) sequence.cache_salt = std::make_shared<std::string>(request.salt);
    scheduler_.add(sequence, sequence.length);
    return sequence;
  }

  void cancel(TestSequence& sequence) {
    if (std::exchange(sequence.live, false)) scheduler_.remove(sequence);
  }

  /// If set, is asked about each sequence that could take a draft.
  std::function<TestDraft()> next_draft;
  /// Hides each sampled token from the planning of its step, as a device that runs ahead does.
  bool plans_ahead = false;
  int accepted_tokens = 0;
  int rejected_tokens = 0;
  int restored_states = 0;
  int most_in_use = 0;
  BlockId highest_block = 0;

  const Batch& step(int rows) {
    const Step& step = plan(rows);
    const Batch& batch = step.batch;
    std::vector<uint64_t> hashes(batch.rows());
    cache_.forward(plans_ahead ? with_real_tokens(step) : batch, hashes);
    for (size_t i = 0; i < step.sequences.size(); ++i) {
      verify(*step.sequences[i], std::span(hashes).subspan(batch.sequences[i].first_row));
    }
    scheduler_.commit();
    ++steps_;
    std::vector<int> computed;
    computed.reserve(step.logit_sequences.size());
    for (const Sequence* sequence : step.logit_sequences) computed.push_back(sequence->computed);
    for (size_t i = 0; i < step.sequences.size(); ++i) {
      own(step.sequences[i]).rows_computed += batch.sequences[i].row_count;
    }
    for (size_t i = 0; i < batch.logit_rows.size(); ++i) {
      const int row = batch.logit_rows[i];
      if (batch.positions[row] >= computed[i]) continue;
      read_logits(own(step.logit_sequences[i]), batch.positions[row], hashes[row]);
    }
    check_blocks();
    return batch;
  }

  /// A step whose model fails before it writes anything.
  void fail_step(int rows) {
    for (Sequence* sequence : plan(rows).sequences) own(sequence).live = false;
    scheduler_.abandon();
    check_blocks();
  }

  void drain(int rows) {
    for (int steps = 0; busy(); ++steps) {
      check(steps < 100'000, "no progress");
      step(rows);
    }
  }

  bool busy() const { return stats().running + stats().waiting > 0; }
  SchedulerStats stats() const { return scheduler_.stats(); }
  std::deque<TestSequence>& sequences() { return sequences_; }

 private:
  static void check(bool holds, const char* fault) {
    if (!holds) fail("{}", fault);
  }

  SchedulerOptions with_store(StoredBytes* stored) {
    if (stored != nullptr) {
      options_.store = &store_.emplace(*stored, cache_, options_.kv_blocks, options_.layout);
    }
    return options_;
  }

  static TestSequence& own(Sequence* sequence) { return *static_cast<TestSequence*>(sequence); }

  // Few tokens, so that outputs often coincide with other prompts.
  static TokenId token_for(uint64_t hash) { return static_cast<TokenId>(hash % 2); }

  void give_draft(TestSequence& sequence, const TestDraft& draft) const {
    for (int i = 0; i < std::min(draft.length, sequence.length - sequence.known() - 1); ++i) {
      const TokenId right = token_for(HashingCache::expected(sequence.tokens, options_.layout));
      sequence.extend_draft(i == draft.wrong_at ? 1 - right : right);
    }
  }

  void verify(Sequence& sequence, std::span<const uint64_t> hashes) {
    int accepted = 0;
    while (accepted < sequence.drafted &&
           sequence.tokens[sequence.known() + accepted] == token_for(hashes[accepted])) {
      ++accepted;
    }
    accepted_tokens += accepted;
    rejected_tokens += sequence.drafted - accepted;
    sequence.settle_draft(accepted);
  }

  const Step& plan(int rows) {
    if (store_) store_->between_steps();
    std::vector<std::pair<Sequence*, TokenId>> hidden;
    for (Sequence* sequence : scheduler_.running()) {
      if (!plans_ahead || sequence->remaining() != 1 || !own(sequence).has_sampled) continue;
      hidden.emplace_back(sequence, std::exchange(sequence->tokens.back(), kPendingToken));
    }
    scheduler_.admit();
    for (Sequence* sequence : scheduler_.running()) {
      if (next_draft && sequence->remaining() == 1) give_draft(own(sequence), next_draft());
    }
    const Step& step = scheduler_.plan(rows);
    for (const auto& [sequence, token] : hidden) sequence->tokens.back() = token;
    const Batch& batch = step.batch;
    check(batch.rows() <= std::min(rows, options_.max_rows), "too many rows");
    check(stats().running <= options_.max_sequences, "too many sequences");
    check(batch.rows() > 0 || !busy() ||
              (scheduler_.running().empty() && store_ && store_->is_awaited()),
          "an empty step with work left");
    most_in_use = std::max(most_in_use, stats().kv_blocks_in_use);
    check_writers(batch);
    return step;
  }

  static Batch with_real_tokens(const Step& step) {
    Batch batch = step.batch;
    for (size_t i = 0; i < step.sequences.size(); ++i) {
      const int last = batch.sequences[i].first_row + batch.sequences[i].row_count - 1;
      batch.tokens[last] = step.sequences[i]->tokens[batch.positions[last]];
    }
    return batch;
  }

  void check_writers(const Batch& batch) {
    std::set<BlockId> written;
    const auto write = [&](BlockId block) {
      check(written.insert(block).second, "two writers of a block");
      highest_block = std::max(highest_block, block);
    };
    const int state_blocks = options_.layout.state_blocks;
    for (const Batch::Sequence& entry : batch.sequences) {
      const int first = batch.positions[entry.first_row];
      for (int group = 0; group < groups(); ++group) {
        for (int i = first / kBlockTokens; i < blocks_for(first + entry.row_count); ++i) {
          write(batch.table(entry, group)[i]);
        }
      }
      for (int i = 0; i < state_blocks; ++i) write(batch.blocks[entry.state.target + i]);
    }
    for (const Batch::Sequence& entry : batch.sequences) {
      if (entry.state.source == entry.state.target) continue;
      ++restored_states;
      for (int i = 0; i < state_blocks; ++i) {
        check(!written.contains(batch.blocks[entry.state.source + i]), "a checkpoint is written");
      }
    }
  }

  int groups() const { return static_cast<int>(options_.layout.windows.size()); }

  void read_logits(TestSequence& sequence, int position, uint64_t hash) {
    check(position == sequence.logits_seen++, "logits missing or repeated");
    check(hash == HashingCache::expected(std::span(sequence.tokens).first(position + 1),
                                         options_.layout),
          "a row read the wrong keys");
    if (position + 1 < sequence.known()) return;
    sequence.tokens.push_back(token_for(hash));
    sequence.has_sampled = true;
    if (sequence.known() < sequence.length) return;
    sequence.finished_at = steps_;
    cancel(sequence);
  }

  void check_blocks() const {
    std::set<BlockId> held;
    std::set<BlockId> states;
    for (const TestSequence& sequence : sequences_) {
      check(sequence.live || sequence.blocks.empty(), "an ended sequence holds blocks");
      check(sequence.live || sequence.path.empty(), "an ended sequence pins nodes");
      check(std::ssize(sequence.blocks) == groups() * blocks_for(sequence.computed),
            "a draft kept a block");
      for (int i = 0; i < std::ssize(sequence.blocks); ++i) {
        const int seen = first_block_seen(options_.layout.windows[i % groups()], sequence.computed);
        check((sequence.blocks[i] == kNoBlock) == (i / groups() < seen), "a window is not exact");
      }
      check(sequence.state.own == kNoBlock || sequence.state.checkpoint == kNoBlock,
            "two states between steps");
      states.insert({sequence.state.own, sequence.state.checkpoint});
      check(!sequence.live || sequence.drafted == 0, "a draft has outlived its step");
      held.insert(sequence.blocks.begin(), sequence.blocks.end());
    }
    held.erase(kNoBlock);
    states.erase(kNoBlock);
    check(std::ssize(held) + std::ssize(states) * options_.layout.state_blocks ==
              stats().kv_blocks_in_use,
          "a block has leaked");
  }

  SchedulerOptions options_;
  HashingCache cache_;
  std::optional<FakeStore> store_;
  Scheduler scheduler_;
  std::deque<TestSequence> sequences_;
  int steps_ = 0;
};

}  // namespace tokenmill
