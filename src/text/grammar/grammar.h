#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/token.h"
#include "text/grammar/constraint.h"
#include "text/grammar/network.h"
#include "text/grammar/quota.h"
#include "text/tokenizer.h"

namespace tokenmill {
namespace grammar {
class Builder;
class TokenIndex;
}  // namespace grammar

/// A compiled grammar for one vocabulary. Immutable, and cheap to copy.
class Grammar {
 public:
  Grammar(grammar::Network network, std::shared_ptr<const grammar::TokenIndex> tokens,
          std::vector<std::string> unenforced = {});

  /// The keywords that schemas without `strict` use and this does not enforce, each once.
  const std::vector<std::string>& unenforced() const { return unenforced_; }

  const grammar::Network& network() const { return *network_; }
  const grammar::TokenIndex& tokens() const { return *tokens_; }
  int vocab_size() const;
  size_t bytes() const { return sizeof(grammar::Network) + network_->bytes(); }

  /// Whether all of `text` matches.
  bool matches(std::string_view text) const;

 private:
  std::shared_ptr<const grammar::Network> network_;
  std::shared_ptr<const grammar::TokenIndex> tokens_;
  std::vector<std::string> unenforced_;
};

/// How long a caller can wait for a grammar to compile.
enum class CompileBudget : uint8_t { brief, full };

/// A grammar takes more than CompileBudget::brief to compile.
class CompileBudgetExceeded : public std::exception {};

/// Compiles grammars for one vocabulary, and keeps those that were used last. Thread-safe.
class GrammarCache {
 public:
  static constexpr size_t kMaxSourceBytes = size_t{1} << 20;
  static constexpr size_t kBriefSteps = 250'000;
  static constexpr size_t kFullSteps = 8'000'000;

  /// `vocab_size` is the model's. Of the special tokens, grammars allow only `markers`, as their
  /// text. `tokenizer` must outlive the cache and its grammars.
  GrammarCache(const Tokenizer& tokenizer, int vocab_size, std::vector<TokenId> markers = {},
               std::shared_ptr<GrammarQuota> quota = GrammarQuota::of_process());

  /// Throws UsageError, with the cause, for what cannot be enforced, and GrammarQuotaExceeded.
  std::shared_ptr<const Grammar> get(const Constraint& constraint, const GrammarOwner& owner = {});

  /// The same for the rule that `build` makes, all of whose inputs `source` spells out, `strict`
  /// too. It may be called again, if schemas without `strict` make the grammar too large.
  std::shared_ptr<const Grammar> get(const std::string& source,
                                     const std::function<grammar::Rule(grammar::Builder&)>& build,
                                     CompileBudget compile_budget, const GrammarOwner& owner = {});

 private:
  struct Entry {
    std::string key;
    Grammar grammar;
    std::weak_ptr<const Grammar> charged;  ///< The one copy that its owner's requests hold.
  };

  std::shared_ptr<const Grammar> compile(
      const std::function<grammar::Rule(grammar::Builder&)>& build, CompileBudget compile_budget);
  std::shared_ptr<const grammar::TokenIndex> token_index();
  std::shared_ptr<const Grammar> find(const std::string& key, uint64_t tenant);
  void evict();

  const Tokenizer& tokenizer_;
  int vocab_size_;
  std::vector<TokenId> markers_;
  std::shared_ptr<GrammarQuota> quota_;
  std::mutex index_mutex_;
  std::shared_ptr<const grammar::TokenIndex> tokens_;  ///< Made for the first grammar.
  std::mutex mutex_;
  std::list<Entry> entries_;  ///< The last used first.
};

}  // namespace tokenmill
