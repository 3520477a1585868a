#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "text/grammar/automaton.h"

namespace tokenmill::grammar {

/// What the matchers of one grammar have worked out. `mutex` guards all but `bytes`.
struct Tables {
  explicit Tables(const Network& network) : automaton(network) {}

  /// Holds the tables for one token's work.
  class Lock {
   public:
    explicit Lock(Tables& tables) : tables_(tables), lock_(tables.mutex) {
      tables.automaton.renew_budget();
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { tables_.bytes = tables_.automaton.bytes() + tables_.mask_bytes; }

   private:
    Tables& tables_;
    std::lock_guard<std::mutex> lock_;
  };

  std::mutex mutex;
  Automaton automaton;
  std::unordered_map<State, std::vector<uint32_t>> masks;
  size_t mask_bytes = 0;
  std::atomic<size_t> bytes = 0;
};

}  // namespace tokenmill::grammar
