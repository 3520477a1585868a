#include <algorithm>
#include <ranges>

#include "text/bpe/piece_trie.h"
#include "text/bpe/spelling.h"
#include "text/bpe/word_model.h"
#include "text/utf8.h"

namespace tokenmill::bpe {
namespace {

/// How far below the least likely piece SentencePiece scores an unknown character.
constexpr double kUnknownPenalty = 10;

class Unigram final : public WordModel {
 public:
  Unigram(WordRules rules, const std::vector<bool>& special)
      : pieces_(rules.vocabulary, special),
        scores_(std::move(rules.scores)),
        unknown_(rules.unknown),
        unknown_score_(std::ranges::min(scores_) - kUnknownPenalty) {
    for (int byte = 0; rules.byte_fallback && byte < 256; ++byte) {
      byte_tokens_.push_back(rules.vocabulary.find(byte_fallback_piece(byte)));
    }
  }

  WordEncoder encoder(const EncodeLimits& limits) const override {
    return [this, limits, best = std::vector<Path>()](std::string_view word,
                                                      std::vector<TokenId>& out) mutable {
      check_word_length(word.size() - std::ranges::count_if(word, is_utf8_continuation),
                        byte_tokens_.empty() ? SIZE_MAX : pieces_.longest_piece(), limits);
      search(word, limits, best);
      append_path(word, best, out);
    };
  }

 private:
  /// The likeliest way to a place in the word, by its last step.
  struct Path {
    double score = 0;
    uint32_t size = 0;  ///< In bytes; 0 until a way is found.
    TokenId token = kNoToken;
  };

  void search(std::string_view word, const EncodeLimits& limits, std::vector<Path>& best) const {
    best.assign(word.size() + 1, {});
    for (size_t at = 0; at < word.size();) {
      limits.check_cancelled();
      const auto offer = [&](TokenId token, size_t size, double score) {
        Path& path = best[at + size];
        score += best[at].score;
        if (path.size == 0 || score > path.score)
          path = {score, static_cast<uint32_t>(size), token};
      };
      const size_t character = first_char(word.substr(at)).size;
      bool has_piece = false;
      pieces_.for_each_prefix(word.substr(at), [&](TokenId token, size_t size) {
        offer(token, size, scores_[token]);
        has_piece = has_piece || size == character;
      });
      if (!has_piece) offer(kNoToken, character, unknown_score_);
      at += character;
    }
  }

  bool has_byte_tokens(std::string_view text) const {
    return !byte_tokens_.empty() &&
           std::ranges::all_of(text, [&](uint8_t byte) { return byte_tokens_[byte] != kNoToken; });
  }

  void append_path(std::string_view word, const std::vector<Path>& best,
                   std::vector<TokenId>& out) const {
    const size_t start = out.size();
    for (size_t end = word.size(); end > 0;) {
      if (best[end].token != kNoToken) {
        out.push_back(best[end].token);
        end -= best[end].size;
        continue;
      }
      const size_t run_end = end;
      while (end > 0 && best[end].token == kNoToken) end -= best[end].size;
      const std::string_view run = word.substr(end, run_end - end);
      if (has_byte_tokens(run)) {
        for (const uint8_t byte : std::views::reverse(run)) out.push_back(byte_tokens_[byte]);
      } else if (unknown_ != kNoToken) {
        out.push_back(unknown_);
      } else {
        fail<UsageError>("the text has a character that the tokenizer has no token for");
      }
    }
    std::reverse(out.begin() + static_cast<ptrdiff_t>(start), out.end());
  }

  PieceTrie pieces_;
  std::vector<double> scores_;
  TokenId unknown_;
  double unknown_score_;
  std::vector<TokenId> byte_tokens_;  ///< Empty without byte fallback.
};

}  // namespace

std::unique_ptr<const WordModel> make_unigram(WordRules rules, const std::vector<bool>& special) {
  return std::make_unique<Unigram>(std::move(rules), special);
}

}  // namespace tokenmill::bpe
