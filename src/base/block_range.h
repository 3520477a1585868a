#pragma once

#include "base/batch.h"

namespace tokenmill {

/// The KV blocks [first, end).
struct BlockRange {
  BlockId first = 0;
  BlockId end = 0;

  bool operator==(const BlockRange& other) const = default;
};

}  // namespace tokenmill
