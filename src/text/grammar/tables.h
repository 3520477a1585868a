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

  /// Holds the tables, and charges the work done in them to `budget`.
  class Lock {
   public:
    Lock(Tables& tables, Budget& budget) : tables_(tables), budget_(budget), lock_(tables.mutex) {
      tables.automaton.budget() = budget;
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
      budget_ = tables_.automaton.budget();
      tables_.bytes = tables_.automaton.bytes() + tables_.mask_bytes;
    }

   private:
    Tables& tables_;
    Budget& budget_;
    std::lock_guard<std::mutex> lock_;
  };

  std::mutex mutex;
  Automaton automaton;
  std::unordered_map<State, std::vector<uint32_t>> masks;
  size_t mask_bytes = 0;
  std::atomic<size_t> bytes = 0;
};

}  // namespace tokenmill::grammar
