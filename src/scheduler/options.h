#pragma once

#include <cstdint>

#include "base/batch.h"

namespace tokenmill {

class PrefixStore;

struct SchedulerOptions {
  int kv_blocks = 0;
  int max_sequences = 0;
  int max_rows = 0;
  int context = 0;  ///< The longest sequence. The pool must have its blocks_needed().
  bool prefix_caching = true;
  uint64_t hash_seed = 0;
  CacheLayout layout;
  PrefixStore* store = nullptr;  ///< Only with prefix caching. It must outlive the scheduler.
};

}  // namespace tokenmill
