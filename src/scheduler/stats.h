#pragma once

#include <cstdint>

namespace tokenmill {

struct SchedulerStats {
  int running = 0;
  int waiting = 0;
  int kv_blocks_in_use = 0;  ///< Held by requests; blocks that are only cached do not count.
  /// In tokens, each counted once however often it is preempted.
  uint64_t prefix_cache_queries = 0;
  uint64_t prefix_cache_hits = 0;
  uint64_t restored_tokens = 0;  ///< From a PrefixStore, each time.
  uint64_t preemptions = 0;
};

}  // namespace tokenmill
