#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/bpe/vocabulary.h"
#include "text/encode_limits.h"

namespace tokenmill::bpe {

enum class Algorithm : uint8_t { bpe, word_piece, unigram };

/// How a word is cut into tokens.
struct WordRules {
  Algorithm algorithm = Algorithm::bpe;
  Vocabulary vocabulary;
  /// Unigram's log probabilities. If BPE has them it goes SentencePiece's way: any two neighbours
  /// whose text together has an id may merge, the highest score first, and no merges are read.
  std::vector<double> scores;
  TokenId unknown = kNoToken;  ///< Without one, BPE drops a character that has no id.
  bool fuse_unknown = false;   ///< One unknown token for a whole run.
  bool byte_fallback = false;
  bool ignore_merges = false;  ///< A word that has an id is taken whole.

  // WordPiece's.
  std::string continuation = "##";  ///< Starts each piece of a word but the first.
  size_t max_word_characters = 100;
};

/// Appends a word's tokens. It keeps scratch memory, so it serves one thread.
using WordEncoder = std::function<void(std::string_view word, std::vector<TokenId>& out)>;

/// Immutable, so threads may share it.
class WordModel {
 public:
  virtual ~WordModel() = default;

  /// Must not outlive this.
  virtual WordEncoder encoder(const EncodeLimits& limits) const = 0;
};

// None of these cuts a word into a token that `special` marks, but for the unknown one.

/// Byte-pair encoding, in n log n time.
std::unique_ptr<const WordModel> make_bpe(WordRules rules, const std::vector<bool>& special);
/// The longest piece first.
std::unique_ptr<const WordModel> make_word_piece(const WordRules& rules,
                                                 const std::vector<bool>& special);
/// The likeliest pieces, by Viterbi's algorithm.
std::unique_ptr<const WordModel> make_unigram(WordRules rules, const std::vector<bool>& special);

/// Throws if a word of this many characters is over the limits.
inline void check_word_length(size_t characters, size_t longest_piece, const EncodeLimits& limits) {
  if (characters / longest_piece > limits.tokens) throw TooManyTokens(limits.tokens);
  if (characters > limits.word_characters) {
    fail<UsageError>("the text has a stretch of over {} characters that the tokenizer cannot split",
                     limits.word_characters);
  }
}

}  // namespace tokenmill::bpe
