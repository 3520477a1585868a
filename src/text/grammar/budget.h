#pragma once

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
  explicit Budget(size_t steps) : left_(static_cast<int64_t>(steps)) {}

  void spend(size_t steps) {
    left_ -= static_cast<int64_t>(steps);
    if (left_ < 0) throw TooComplex("the grammar is too large or too ambiguous");
  }

 private:
  int64_t left_;
};

}  // namespace tokenmill::grammar
