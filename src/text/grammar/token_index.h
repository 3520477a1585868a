#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/grammar/automaton.h"
#include "text/tokenizer.h"

namespace tokenmill::grammar {

/// A vocabulary, arranged for finding the tokens that an automaton allows. Immutable.
class TokenIndex {
 public:
  /// Of the special tokens, only `markers` count as text. `tokenizer` must outlive the index.
  TokenIndex(const Tokenizer& tokenizer, int vocab_size, std::span<const TokenId> markers);

  int vocab_size() const { return static_cast<int>(texts_.size()); }
  size_t mask_words() const { return (texts_.size() + 31) / 32; }

  /// Empty for a token that no grammar allows.
  std::string_view text(TokenId token) const { return texts_[token]; }

  /// Overwrites `mask` with a bit for each token that may follow `state`.
  void fill_mask(Automaton& automaton, State state, std::span<uint32_t> mask) const;

  /// The longest token that `bytes` starts with.
  std::optional<TokenId> longest_prefix(std::string_view bytes) const;

  std::span<const TokenId> with_comma() const { return with_comma_; }
  std::span<const TokenId> with_comma_after_quote() const { return with_comma_after_quote_; }
  std::span<const TokenId> with_comma_after_bracket() const { return with_comma_after_bracket_; }
  std::span<const TokenId> with_closing_bracket() const { return with_closing_bracket_; }

  /// Walks the tokens' texts depth first. `enter(depth, byte, token)` is told the token that ends
  /// with that byte, or -1, and says whether to go on to the longer ones.
  template <typename Enter>
  void visit(const Enter& enter) const {
    visit(plain_, enter);
    visit(others_, enter);
  }

 private:
  /// A trie in depth-first order. A token that has another's text repeats that one's last node.
  struct TrieNode {
    TokenId token;  ///< That ends here, or -1.
    uint32_t skip;  ///< The first node that is not below this one.
    uint16_t depth;
    uint8_t byte;
  };
  using Trie = std::vector<TrieNode>;

  template <typename Enter>
  static void visit(const Trie& trie, const Enter& enter) {
    for (size_t at = 0; at < trie.size();) {
      const TrieNode& node = trie[at];
      at = enter(node.depth, node.byte, node.token) ? at + 1 : node.skip;
    }
  }

  Trie make_trie(std::vector<TokenId> tokens) const;
  static void walk(const Trie& trie, Automaton& automaton, State state, std::span<uint32_t> mask);

  std::vector<std::string_view> texts_;
  /// Plain tokens are short, and whole characters that a JSON string needs no escape for. They are
  /// nearly all, and inside a string only their length matters, so they need no walk there.
  Trie plain_;
  Trie others_;
  std::vector<std::vector<uint32_t>> plain_up_to_;  ///< Masks, by a count of characters.
  std::vector<TokenId> with_comma_;
  std::vector<TokenId> with_comma_after_quote_;
  std::vector<TokenId> with_comma_after_bracket_;
  std::vector<TokenId> with_closing_bracket_;
};

}  // namespace tokenmill::grammar
