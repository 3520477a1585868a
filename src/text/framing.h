#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "base/token.h"

namespace tokenmill {

/// An encoder's input.
struct Encoding {
  std::vector<TokenId> tokens;
  std::vector<uint8_t> type_ids;  ///< One for each token.
};

/// Texts lose tokens as in transformers: a pair's longer text first.
struct Truncation {
  size_t max_tokens = std::numeric_limits<size_t>::max();  ///< Counts the frame, which is kept.
  bool keeps_end = false;
};

/// The special tokens that a model puts around a text or a pair, such as [CLS] A [SEP] B [SEP].
struct Framing {
  static constexpr TokenId kFirstText = -1;
  static constexpr TokenId kSecondText = -2;

  struct Part {
    TokenId token;  ///< Or one of the two above.
    uint8_t type_id = 0;
  };

  /// How many tokens are added.
  size_t single_size() const;
  size_t pair_size() const;

  /// The texts were encoded without `add_special`.
  Encoding apply(std::span<const TokenId> text, Truncation truncation = {}) const;
  Encoding apply(std::span<const TokenId> first, std::span<const TokenId> second,
                 Truncation truncation = {}) const;

  std::vector<Part> single = {{kFirstText}};
  std::vector<Part> pair = {{kFirstText}, {kSecondText, 1}};
};

Framing bert_framing(TokenId cls, TokenId sep);
Framing roberta_framing(TokenId cls, TokenId sep);

}  // namespace tokenmill
