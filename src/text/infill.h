#pragma once

#include <optional>
#include <string_view>

#include "base/token.h"

namespace tokenmill {

/// A vocabulary's fill-in-the-middle tokens. A model can fill a gap if it has the first three.
struct InfillTokens {
  /// Takes the token for the part that its spelling stands for, unless that has one.
  void recognize(std::string_view spelling, TokenId token);

  std::optional<TokenId> prefix;
  std::optional<TokenId> suffix;
  std::optional<TokenId> middle;
  std::optional<TokenId> repository;
  std::optional<TokenId> file;
  std::optional<TokenId> padding;
};

}  // namespace tokenmill
