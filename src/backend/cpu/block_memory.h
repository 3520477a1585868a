#pragma once

#include <cstddef>

namespace tokenmill::cpu {

/// The pool behind one KvCacheId, which attention and the delta rule share.
struct BlockMemory {
  std::byte* first;
  size_t block_bytes;
};

}  // namespace tokenmill::cpu
