#include "text/bpe/vocabulary.h"

#include <functional>

namespace tokenmill::bpe {
namespace {

constexpr std::hash<std::string_view> kHashPiece;

size_t hash_pair(TokenId left, TokenId right) {
  const uint64_t key = (static_cast<uint64_t>(left) * kMaxTokens) + static_cast<uint64_t>(right);
  return (key * 0x9E3779B97F4A7C15U) >> 32U;
}

}  // namespace

Vocabulary::Vocabulary(StringTable pieces, size_t merge_capacity)
    : pieces_(std::move(pieces)),
      piece_index_(pieces_.size()),
      merge_capacity_(merge_capacity),
      merge_index_(merge_capacity) {
  merges_.reserve(merge_capacity);
  for (TokenId token = 0; token < size(); ++token) {
    const std::string_view text = piece(token);
    if (text.empty()) continue;
    piece_index_.assign(
        kHashPiece(text), [&](TokenId other) { return piece(other) == text; }, token);
  }
}

void Vocabulary::add_merge(std::string_view left, std::string_view right) {
  if (merges_.size() == merge_capacity_) fail("more merges than the {} expected", merge_capacity_);
  const Merge added{find(left), find(right), find(std::string(left).append(right))};
  if (added.left == kNoToken || added.right == kNoToken || added.result == kNoToken) {
    fail("the merge of '{}' and '{}' uses a token that is not in the vocabulary", left, right);
  }
  merge_index_.assign(
      hash_pair(added.left, added.right),
      [&](int32_t rank) {
        return merge(rank).left == added.left && merge(rank).right == added.right;
      },
      static_cast<int32_t>(merges_.size()));
  merges_.push_back(added);
}

void Vocabulary::add_merge(std::string_view pair) {
  const size_t space = pair.find(' ', 1);
  if (space == std::string_view::npos) fail("the merge '{}' is not two tokens", pair);
  add_merge(pair.substr(0, space), pair.substr(space + 1));
}

TokenId Vocabulary::find(std::string_view piece) const {
  return piece_index_.find(kHashPiece(piece),
                           [&](TokenId token) { return pieces_[token] == piece; });
}

int32_t Vocabulary::find_merge(TokenId left, TokenId right) const {
  return merge_index_.find(hash_pair(left, right), [&](int32_t rank) {
    return merge(rank).left == left && merge(rank).right == right;
  });
}

}  // namespace tokenmill::bpe
