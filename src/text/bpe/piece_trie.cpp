#include "text/bpe/piece_trie.h"

#include <queue>
#include <span>

namespace tokenmill::bpe {

PieceTrie::PieceTrie(const Vocabulary& vocabulary, const std::vector<bool>& special,
                     std::string_view prefix) {
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < vocabulary.size(); ++token) {
    const std::string_view piece = vocabulary.piece(token);
    if (special[token] || piece.size() <= prefix.size() || !piece.starts_with(prefix)) continue;
    tokens.push_back(token);
    longest_piece_ = std::max(longest_piece_, piece.size() - prefix.size());
  }

  /// The pieces below a node, which share `depth` bytes.
  struct Branch {
    std::span<TokenId> tokens;
    size_t depth;
  };
  std::queue<Branch> branches;
  branches.push({tokens, prefix.size()});
  labels_.push_back(0);
  for (; !branches.empty(); branches.pop()) {
    std::span<TokenId> rest = branches.front().tokens;
    const size_t depth = branches.front().depth;
    constexpr int kEnds = -1;
    const auto next_byte = [&](TokenId token) {
      const std::string_view piece = vocabulary.piece(token);
      return depth < piece.size() ? static_cast<uint8_t>(piece[depth]) : kEnds;
    };
    std::ranges::sort(rest, {}, next_byte);
    Node& node = nodes_.emplace_back(Node{static_cast<uint32_t>(labels_.size()), kNoToken});
    while (!rest.empty()) {
      const int byte = next_byte(rest[0]);
      const size_t count = std::ranges::upper_bound(rest, byte, {}, next_byte) - rest.begin();
      if (byte == kEnds) {
        node.token = std::ranges::max(rest.first(count));  // Of equal pieces the last counts.
      } else {
        labels_.push_back(byte);
        branches.push({rest.first(count), depth + 1});
      }
      rest = rest.subspan(count);
    }
  }
  nodes_.push_back({static_cast<uint32_t>(labels_.size()), kNoToken});
}

}  // namespace tokenmill::bpe
