#pragma once

#include <cstdint>

namespace tokenmill {

/// What the prefix cache on disk has done so far.
struct DiskCounts {
  uint64_t read_bytes = 0;
  uint64_t written_bytes = 0;
  uint64_t errors = 0;  ///< Damaged entries, failed reads and writes, and waits that were given up.
};

}  // namespace tokenmill
