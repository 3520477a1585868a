#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "base/error.h"

namespace tokenmill {

class Grammar;

/// Whom a grammar is compiled for. Owners share none, since a quick answer would show what another
/// has sent.
struct GrammarOwner {
  uint64_t tenant = 0;
  std::string cache_salt;
};

/// A tenant's requests hold all the grammars that it may have. It can try again when some have
/// ended.
class GrammarQuotaExceeded : public Error {
 public:
  using Error::Error;
};

/// Bounds the compiled grammars that requests hold, queued ones too. A tenant may hold as much as
/// it leaves free, so one alone gets half. Thread-safe, and held by a shared_ptr.
class GrammarQuota : public std::enable_shared_from_this<GrammarQuota> {
 public:
  explicit GrammarQuota(size_t bytes) : free_(bytes) {}

  static std::shared_ptr<GrammarQuota> of_process();

  /// A copy that counts against the tenant while it lives. Throws GrammarQuotaExceeded.
  std::shared_ptr<const Grammar> charge(const Grammar& grammar, uint64_t tenant);

 private:
  class Charged;

  std::mutex mutex_;
  size_t free_;
  std::unordered_map<uint64_t, size_t> held_;
};

}  // namespace tokenmill
