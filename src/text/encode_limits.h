#pragma once

#include <atomic>
#include <cstddef>
#include <limits>

#include "base/error.h"

namespace tokenmill {

/// Tokenizing stopped early, so the text's true count is not known.
class TooManyTokens : public UsageError {
 public:
  explicit TooManyTokens(size_t limit)
      : UsageError(fmt::format("the text has more than {} tokens", limit)) {}
};

/// Bounds the work on a text that a stranger sent.
struct EncodeLimits {
  size_t tokens = std::numeric_limits<size_t>::max();  ///< More throws TooManyTokens.
  /// Of a stretch that the tokenizer does not split. Merging takes about 40 bytes for each.
  size_t word_characters = std::numeric_limits<size_t>::max();
  const std::atomic<bool>* cancelled = nullptr;

  void check_cancelled() const {
    if (cancelled != nullptr && cancelled->load(std::memory_order_relaxed)) {
      throw UsageError("the request was cancelled");
    }
  }
};

}  // namespace tokenmill
