#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/generation.h"

namespace tokenmill {

/// All that the engine's thread and a consumer share. Either may go away first.
class Mailbox {
 public:
  explicit Mailbox(std::function<void()> on_update);

  /// Sets aside room for `max_tokens` unread tokens with `alternatives` each, up to a bound:
  /// posting allocates only for a consumer that has fallen far behind.
  void reserve(int max_tokens, int alternatives);

  /// Gives up the room that no unread token needs.
  void shrink();

  /// The consumer's end.
  static std::unique_ptr<Generation> open(std::shared_ptr<Mailbox> mailbox);

  bool cancelled() const { return cancelled_.load(std::memory_order_relaxed); }

  /// Posts `tokens` and the other fields of `update`, whose own `tokens` is empty. The prompt's
  /// scores are moved out of it.
  void post(std::span<const ScoredToken> tokens, GenerationUpdate& update);

 private:
  class Reader;

  /// A ScoredToken whose alternatives are in `alternatives_`.
  struct Entry {
    TokenLogprob chosen;
    int rank;
    int alternatives;
    Instant time;
  };

  GenerationUpdate take(bool block);
  void notify();
  void close();

  std::atomic<bool> cancelled_ = false;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Entry> entries_;
  std::vector<TokenLogprob> alternatives_;
  std::vector<ScoredToken> prompt_scores_;
  GenerationUpdate rest_;

  // Recursive, and the callback shared, because the callback may destroy the Generation.
  std::recursive_mutex callback_mutex_;
  std::shared_ptr<const std::function<void()>> on_update_;
};

}  // namespace tokenmill
