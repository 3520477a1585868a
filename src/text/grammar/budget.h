#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>

#include "base/error.h"

namespace tokenmill::grammar {

/// A grammar asked for more work or memory than it may have.
class TooComplex : public UsageError {
 public:
  using UsageError::UsageError;
};

/// A slice of work has ended. What it worked out is kept, so the same call gets further next time.
class Interrupted : public std::exception {};

/// Bounds work by counting it, so that what is refused does not depend on the load.
class Budget {
 public:
  explicit Budget(size_t steps) : most_(static_cast<int64_t>(steps)), left_(most_) {}

  void spend(size_t steps) {
    left_ -= static_cast<int64_t>(steps);
    slice_ -= static_cast<int64_t>(steps);
    if (left_ < 0) throw TooComplex("the grammar is too large or too ambiguous");
  }

  /// Never to more than it started with.
  void refill(size_t steps) { left_ = std::min(most_, left_ + static_cast<int64_t>(steps)); }

  bool exhausted() const { return left_ < 0; }
  size_t spent() const { return most_ - std::max<int64_t>(left_, 0); }

  void begin_slice(size_t steps) { slice_ = static_cast<int64_t>(steps); }
  void end_slice() { slice_ = kEndless; }

  /// For a point at which no work would be lost.
  void check_slice() const {
    if (slice_ < 0) throw Interrupted();
  }

 private:
  static constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();

  int64_t most_;
  int64_t left_;
  int64_t slice_ = kEndless;
};

}  // namespace tokenmill::grammar
