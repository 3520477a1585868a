#include "text/reply/reasoning_start.h"

#include <algorithm>

namespace tokenmill {

Reasoning reasoning_after(std::span<const TokenId> prompt, bool continues,
                          const ReplySyntax& syntax, const Tokenizer& tokenizer) {
  constexpr size_t kTokensOfEnding = 32;
  if (syntax.reasoning_opener.empty()) return Reasoning::none;
  if (!continues) prompt = prompt.last(std::min(prompt.size(), kTokensOfEnding));
  // Only the last turn counts: a user may have typed the markers in an earlier one.
  const auto turn_start = std::find_if(prompt.rbegin(), prompt.rend(), [&](TokenId token) {
    return tokenizer.is_special(token) && !syntax.is_marker(tokenizer.token_bytes(token));
  });
  std::string text = tokenizer.decode(prompt.last(turn_start - prompt.rbegin()), false);
  if (continues) {
    const size_t opener = text.rfind(syntax.reasoning_opener);
    const bool open = opener != std::string::npos &&
                      text.find(syntax.reasoning_closer, opener) == std::string::npos;
    return open ? Reasoning::open : Reasoning::none;
  }
  text.erase(text.find_last_not_of(" \n") + 1);
  if (text.ends_with(syntax.reasoning_opener)) return Reasoning::open;
  return text.ends_with(syntax.reasoning_closer) ? Reasoning::none : Reasoning::possible;
}

}  // namespace tokenmill
