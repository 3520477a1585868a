// Byte-pair encoding of one word.
#include <algorithm>
#include <array>
#include <atomic>

#include "text/bpe/spelling.h"
#include "text/bpe/word_model.h"
#include "text/utf8.h"

namespace tokenmill::bpe {
namespace {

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

constexpr int32_t kNoSymbol = -1;
constexpr size_t kSymbolsPerCheck = 4096;

constexpr auto kMergesLater = [](const Candidate& a, const Candidate& b) {
  return a.rank != b.rank ? a.rank > b.rank : a.left > b.left;
};

class Bpe final : public WordModel {
 public:
  Bpe(WordRules rules, std::vector<bool> special);

  WordEncoder encoder(const EncodeLimits& limits) const override {
    return [this, scratch = Scratch{limits}](std::string_view word,
                                             std::vector<TokenId>& out) mutable {
      encode(word, scratch, out);
    };
  }

 private:
  struct Scratch {
    EncodeLimits limits;
    std::vector<Symbol> symbols;
    std::vector<Candidate> heap;
  };

  bool merges_by_score() const { return !rules_.scores.empty(); }
  void spell_missing(std::string_view character, bool after_unknown, const auto& emit) const;
  void split_characters(std::string_view word, Scratch& scratch) const;
  void propose(std::string_view word, int32_t left, Scratch& scratch) const;
  void merge(std::string_view word, Scratch& scratch) const;
  void encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& out) const;

  WordRules rules_;
  std::vector<bool> special_;
  size_t longest_piece_ = 1;  ///< In bytes, so no token joins more symbols.
  std::array<TokenId, 256> byte_tokens_{};
  std::array<TokenId, 512> character_tokens_{};  ///< By code; covers the byte-level alphabet.
  /// Whether a token's own text has been seen to merge into that token. Most words are one token.
  mutable std::vector<std::atomic<bool>> known_whole_;
};

Bpe::Bpe(WordRules rules, std::vector<bool> special)
    : rules_(std::move(rules)),
      special_(std::move(special)),
      known_whole_(rules_.vocabulary.size()) {
  for (TokenId token = 0; token < rules_.vocabulary.size(); ++token) {
    longest_piece_ = std::max(longest_piece_, rules_.vocabulary.piece(token).size());
  }
  for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] =
        rules_.byte_fallback ? rules_.vocabulary.find(byte_fallback_piece(byte)) : kNoToken;
  }
  for (char32_t code = 0; code < character_tokens_.size(); ++code) {
    character_tokens_[code] = rules_.vocabulary.find(to_utf8(code));
  }
}

/// Emits what stands for a character that has no id.
void Bpe::spell_missing(std::string_view character, bool after_unknown, const auto& emit) const {
  if (std::ranges::all_of(character,
                          [&](uint8_t byte) { return byte_tokens_[byte] != kNoToken; })) {
    for (const uint8_t byte : character) emit(byte_tokens_[byte]);
  } else if (rules_.unknown != kNoToken && !(rules_.fuse_unknown && after_unknown)) {
    emit(rules_.unknown);
  }
}

/// One linked symbol for each character, then one that marks the end.
void Bpe::split_characters(std::string_view word, Scratch& scratch) const {
  std::vector<Symbol>& symbols = scratch.symbols;
  symbols.clear();
  size_t at = 0;
  size_t next_check = kSymbolsPerCheck;
  const auto emit = [&](TokenId token) {
    const auto index = static_cast<int32_t>(symbols.size());
    symbols.push_back({token, static_cast<int32_t>(at), index - 1, index + 1});
  };
  while (at < word.size()) {
    const Utf8Char next = first_char(word.substr(at));
    const std::string_view character = word.substr(at, next.size);
    const TokenId token = next.code < character_tokens_.size() ? character_tokens_[next.code]
                                                               : rules_.vocabulary.find(character);
    // SentencePiece lets a character without an id merge, and falls back only afterwards.
    if (token != kNoToken || merges_by_score()) {
      emit(token);
    } else {
      spell_missing(character, !symbols.empty() && symbols.back().token == rules_.unknown, emit);
    }
    at += next.size;
    if (symbols.size() >= next_check) {
      check_word_length(symbols.size(), longest_piece_, scratch.limits);
      next_check += kSymbolsPerCheck;
    }
  }
  emit(kNoToken);
  symbols.back().next = kNoSymbol;
}

/// Queues the merge of symbol `left` with the next, if there is one.
void Bpe::propose(std::string_view word, int32_t left, Scratch& scratch) const {
  if (left == kNoSymbol) return;
  const Symbol& first = scratch.symbols[left];
  const Symbol& second = scratch.symbols[first.next];
  if (second.next == kNoSymbol) return;

  Candidate candidate{0, left, second.next, kNoToken};
  if (merges_by_score()) {
    const int32_t size = scratch.symbols[second.next].offset - first.offset;
    candidate.result = rules_.vocabulary.find(word.substr(first.offset, size));
    if (candidate.result == kNoToken) return;
    candidate.rank = -static_cast<float>(rules_.scores[candidate.result]);
  } else {
    const int32_t rank = rules_.vocabulary.find_merge(first.token, second.token);
    if (rank < 0) return;
    candidate.result = rules_.vocabulary.merge(rank).result;
    candidate.rank = static_cast<float>(rank);  // Exact for the first 16 million.
  }
  if (special_[candidate.result]) return;
  scratch.heap.push_back(candidate);
  std::push_heap(scratch.heap.begin(), scratch.heap.end(), kMergesLater);
}

void Bpe::merge(std::string_view word, Scratch& scratch) const {
  std::vector<Symbol>& symbols = scratch.symbols;
  for (int32_t left = 0; left + 2 < std::ssize(symbols); ++left) propose(word, left, scratch);
  while (!scratch.heap.empty()) {
    scratch.limits.check_cancelled();
    std::pop_heap(scratch.heap.begin(), scratch.heap.end(), kMergesLater);
    const Candidate best = scratch.heap.back();
    scratch.heap.pop_back();
    Symbol& left = symbols[best.left];
    if (left.next == kNoSymbol || symbols[left.next].next != best.end) continue;

    symbols[left.next].next = kNoSymbol;
    left.token = best.result;
    left.next = best.end;
    symbols[best.end].previous = best.left;
    propose(word, left.previous, scratch);
    propose(word, best.left, scratch);
  }
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& out) const {
  const TokenId whole = rules_.vocabulary.find(word);
  if (whole != kNoToken && !special_[whole] &&
      (rules_.ignore_merges || known_whole_[whole].load(std::memory_order_relaxed))) {
    out.push_back(whole);
    return;
  }
  if (word.size() > INT32_MAX / 2) fail<UsageError>("cannot tokenize a word of over 1 GiB");
  split_characters(word, scratch);
  merge(word, scratch);

  const size_t start = out.size();
  const std::vector<Symbol>& symbols = scratch.symbols;
  for (const Symbol* symbol = symbols.data(); symbol->next != kNoSymbol;
       symbol = &symbols[symbol->next]) {
    if (symbol->token != kNoToken) {
      out.push_back(symbol->token);
    } else {
      spell_missing(word.substr(symbol->offset, symbols[symbol->next].offset - symbol->offset),
                    out.size() > start && out.back() == rules_.unknown,
                    [&](TokenId token) { out.push_back(token); });
    }
  }
  if (out.size() == start + 1 && out.back() == whole) {
    known_whole_[whole].store(true, std::memory_order_relaxed);
  }
}

}  // namespace

std::unique_ptr<const WordModel> make_bpe(WordRules rules, const std::vector<bool>& special) {
  return std::make_unique<Bpe>(std::move(rules), special);
}

}  // namespace tokenmill::bpe
