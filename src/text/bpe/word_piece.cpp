#include <algorithm>

#include "text/bpe/piece_trie.h"
#include "text/bpe/word_model.h"
#include "text/utf8.h"

namespace tokenmill::bpe {
namespace {

class WordPiece final : public WordModel {
 public:
  WordPiece(const WordRules& rules, const std::vector<bool>& special)
      : starts_(rules.vocabulary, special),
        continuations_(rules.vocabulary, special, rules.continuation),
        unknown_(rules.unknown),
        max_characters_(rules.max_word_characters) {
    if (unknown_ == kNoToken) fail("WordPiece's unknown token is not in the vocabulary");
  }

  WordEncoder encoder(const EncodeLimits& /*limits*/) const override {
    return [this](std::string_view word, std::vector<TokenId>& out) {
      const size_t start = out.size();
      if (!is_too_long(word) && append_pieces(word, out)) return;
      out.resize(start);
      out.push_back(unknown_);
    };
  }

 private:
  bool is_too_long(std::string_view word) const {
    return word.size() > max_characters_ &&
           word.size() - std::ranges::count_if(word, is_utf8_continuation) > max_characters_;
  }

  /// False if some part of the word has no piece.
  bool append_pieces(std::string_view word, std::vector<TokenId>& out) const {
    for (const PieceTrie* pieces = &starts_; !word.empty(); pieces = &continuations_) {
      TokenId longest = kNoToken;
      size_t taken = 0;
      pieces->for_each_prefix(word, [&](TokenId token, size_t size) {
        longest = token;
        taken = size;
      });
      if (longest == kNoToken) return false;
      out.push_back(longest);
      word.remove_prefix(taken);
    }
    return true;
  }

  PieceTrie starts_;
  PieceTrie continuations_;
  TokenId unknown_;
  size_t max_characters_;
};

}  // namespace

std::unique_ptr<const WordModel> make_word_piece(const WordRules& rules,
                                                 const std::vector<bool>& special) {
  return std::make_unique<WordPiece>(rules, special);
}

}  // namespace tokenmill::bpe
