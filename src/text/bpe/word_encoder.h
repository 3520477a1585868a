#pragma once

#include <array>
#include <atomic>
#include <string_view>
#include <vector>

#include "text/bpe/vocabulary.h"
#include "text/encode_limits.h"

namespace tokenmill::bpe {

struct MergeRules {
  Vocabulary vocabulary;
  /// SentencePiece's way, used if not empty: any two neighbours whose text together has an id may
  /// merge, the highest score first. The vocabulary's merges are then not read.
  std::vector<float> scores;
  TokenId unknown = kNoToken;  ///< Without one, a character that has no id is dropped.
  bool fuse_unknown = false;   ///< One unknown token for a whole run.
  bool byte_fallback = false;
  bool ignore_merges = false;  ///< A word that has an id is taken whole.
};

/// Byte-pair encoding of one word, in n log n time. Threads may share it.
class WordEncoder {
 public:
  /// What one thread keeps from word to word of a text.
  struct Scratch {
    struct Symbol {
      TokenId token;
      int32_t offset;  ///< In the word.
      int32_t previous;
      int32_t next;
    };
    struct Candidate {
      float rank;  ///< Lowest first.
      int32_t left;
      int32_t end;  ///< The symbol after the pair; if that has changed, the pair is gone.
      TokenId result;
    };

    EncodeLimits limits;
    std::vector<Symbol> symbols;
    std::vector<Candidate> heap;
  };

  /// No merge gives a token that `special` marks, so ordinary text cannot turn into one.
  WordEncoder(MergeRules rules, std::vector<bool> special);

  void encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& out) const;

  bool is_special(TokenId token) const {
    return static_cast<size_t>(token) < special_.size() && special_[token];
  }

 private:
  bool merges_by_score() const { return !rules_.scores.empty(); }
  void spell_missing(std::string_view character, bool after_unknown, const auto& emit) const;
  void check_length(size_t symbols, const EncodeLimits& limits) const;
  void split_characters(std::string_view word, Scratch& scratch) const;
  void propose(std::string_view word, int32_t left, Scratch& scratch) const;
  void merge(std::string_view word, Scratch& scratch) const;

  MergeRules rules_;
  std::vector<bool> special_;
  size_t longest_piece_ = 1;  ///< In bytes, so no token joins more symbols.
  std::array<TokenId, 256> byte_tokens_{};
  std::array<TokenId, 512> character_tokens_{};  ///< By code; covers the byte-level alphabet.
  /// Whether a token's own text has been seen to merge into that token. Most words are one token.
  mutable std::vector<std::atomic<bool>> known_whole_;
};

}  // namespace tokenmill::bpe
