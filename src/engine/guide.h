#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/draft_counts.h"
#include "text/grammar/matcher.h"

namespace tokenmill {

/// Keeps one job's output, and its draft, within a grammar. A depth counts draft tokens after the
/// accepted ones. Only construction throws: a grammar that fails later must not fail the step, so
/// accept() reports it.
class Guide {
 public:
  /// `stop_tokens` is sorted, and must outlive the guide.
  Guide(std::shared_ptr<const Grammar> grammar, std::span<const TokenId> stop_tokens);

  bool allows(int depth, TokenId token);

  /// Makes `token` the draft's next, if it is allowed.
  bool extend(int depth, TokenId token);

  /// The likely start of the only text that may follow, if there is just one.
  std::optional<TokenId> forced_token(int depth);

  /// The tokens that may follow. Without `may_stop`, stop tokens are among them only if nothing
  /// else is. Depths may be asked for concurrently.
  std::span<const uint32_t> mask(int depth, bool may_stop);

  /// Moves on by a token of the output, and drops the draft. Returns an error, or null.
  const char* accept(TokenId token);

  /// Whether it is an error of accept(), which sending the request again would not cure.
  static bool blames_grammar(std::string_view error);

 private:
  bool is_stop(TokenId token) const;

  /// What `work` returns, or a default value if it throws.
  template <typename Work>
  auto guarded(const Work& work) -> decltype(work());

  Matcher matcher_;
  std::span<const TokenId> stop_tokens_;
  std::array<Matcher::Place, kMaxDraftTokens + 1> places_{};
  std::array<std::vector<uint32_t>, kMaxDraftTokens + 1> masks_;
  std::atomic<bool> overwhelmed_ = false;
};

}  // namespace tokenmill
