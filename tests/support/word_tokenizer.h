#pragma once

#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace tokenmill {

/// Token 0 is special, 1 to 256 are the bytes, and `words` follow. It only spells tokens.
class WordTokenizer final : public Tokenizer {
 public:
  static constexpr TokenId kEnd = 0;

  explicit WordTokenizer(const std::vector<std::string>& words = {}) {
    for (int byte = 0; byte < 256; ++byte) pieces_.emplace_back(1, static_cast<char>(byte));
    pieces_.insert(pieces_.end(), words.begin(), words.end());
  }

  static TokenId of_byte(char byte) { return 1 + static_cast<unsigned char>(byte); }

  std::vector<TokenId> encode(std::string_view, EncodeOptions) const override { return {}; }
  std::vector<TokenId> encode_prompt(const Prompt&, EncodeLimits) const override { return {}; }
  std::string decode(std::span<const TokenId> tokens, bool) const override {
    std::string text;
    for (const TokenId token : tokens) text += is_special(token) ? "" : token_bytes(token);
    return text;
  }
  std::string_view token_bytes(TokenId token) const override { return pieces_[token]; }
  int size() const override { return static_cast<int>(pieces_.size()); }
  bool is_special(TokenId token) const override { return token == kEnd; }
  std::optional<TokenId> bos() const override { return {}; }
  std::optional<TokenId> eos() const override { return kEnd; }
  bool strips_leading_space() const override { return false; }

 private:
  std::vector<std::string> pieces_ = {"<end>"};
};

}  // namespace tokenmill
