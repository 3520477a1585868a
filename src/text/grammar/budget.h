#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/error.h"

namespace tokenmill::grammar {

/// A grammar asked for more work or memory than it may have.
class TooComplex : public UsageError {
 public:
  using UsageError::UsageError;
};

/// Bounds work by counting it, so that what is refused does not depend on the load.
class Budget {
 public:
  explicit Budget(size_t steps) : most_(static_cast<int64_t>(steps)), left_(most_) {}

  void spend(size_t steps) {
    left_ -= static_cast<int64_t>(steps);
    if (left_ < 0) throw TooComplex("the grammar is too large or too ambiguous");
  }

  /// Never to more than it started with.
  void refill(size_t steps) { left_ = std::min(most_, left_ + static_cast<int64_t>(steps)); }

  bool exhausted() const { return left_ < 0; }

 private:
  int64_t most_;
  int64_t left_;
};

}  // namespace tokenmill::grammar
