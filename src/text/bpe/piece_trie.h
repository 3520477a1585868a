#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "text/bpe/vocabulary.h"

namespace tokenmill::bpe {

/// Finds the pieces with which a text starts.
class PieceTrie {
 public:
  /// Of the pieces that start with `prefix`, without it. Those that `special` marks are left out,
  /// so ordinary text cannot turn into one.
  PieceTrie(const Vocabulary& vocabulary, const std::vector<bool>& special,
            std::string_view prefix = "");

  /// Calls `visit(token, size)` for each, the shortest first.
  void for_each_prefix(std::string_view text, const auto& visit) const {
    size_t node = 0;
    for (size_t size = 1; size <= text.size(); ++size) {
      const uint8_t* end = labels_.data() + nodes_[node + 1].first_child;
      const auto byte = static_cast<uint8_t>(text[size - 1]);
      const uint8_t* child = std::lower_bound(labels_.data() + nodes_[node].first_child, end, byte);
      if (child == end || *child != byte) return;
      node = child - labels_.data();
      if (nodes_[node].token != kNoToken) visit(nodes_[node].token, size);
    }
  }

  /// In bytes; at least 1.
  size_t longest_piece() const { return longest_piece_; }

 private:
  struct Node {
    uint32_t first_child;  ///< Its children end where the next node's begin.
    TokenId token;
  };

  std::vector<Node> nodes_;      ///< Breadth first, and then one that marks the end.
  std::vector<uint8_t> labels_;  ///< The byte that leads to each node.
  size_t longest_piece_ = 1;
};

}  // namespace tokenmill::bpe
