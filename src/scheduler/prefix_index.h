#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "scheduler/sequence.h"

namespace tokenmill {

/// The tree of cached prefixes, with a node for every kBlockTokens tokens. A node's slots name what
/// is cached there, and any of them may be empty. It lasts while it is pinned or has a child or a
/// block. A hit is checked against the tokens, the images, the parent and the salt, so a hash
/// collision costs time and nothing else. Only construction allocates.
class PrefixIndex {
 public:
  /// A secret `hash_seed` keeps callers from crowding one bucket. It changes no result.
  PrefixIndex(size_t nodes, int slots, uint64_t hash_seed);

  /// The child of `parent` that stands for the sequence's block `index`, or kNoNode. The first
  /// block's parent is kNoNode.
  NodeId find(NodeId parent, const Sequence& sequence, int index) const;

  /// Makes the node that find() did not find. It must be pinned next.
  NodeId insert(NodeId parent, const Sequence& sequence, int index);
  bool is_full() const { return unused_ == kNoNode && nodes_.size() == capacity_; }

  void pin(NodeId node) { ++nodes_[node].uses; }
  void unpin(NodeId node);
  bool has_children(NodeId node) const { return nodes_[node].children > 0; }

  BlockId block(NodeId node, int slot) const { return blocks_[place_of(node, slot)]; }
  void fill(NodeId node, int slot, BlockId block);
  void clear(NodeId node, int slot);

 private:
  struct Key {
    NodeId parent = kNoNode;
    std::array<TokenId, kBlockTokens> tokens{};
    Digest images{};
    CacheSalt salt;  ///< Only at the start of a sequence.

    bool operator==(const Key& other) const {
      return parent == other.parent && tokens == other.tokens && images == other.images &&
             same_salt(salt, other.salt);
    }
  };

  struct Node {
    Key key;
    int uses = 0;  ///< Pins and filled slots.
    int children = 0;
    NodeId next = kNoNode;  ///< In its bucket, or among the unused.
  };

  static Key key_of(NodeId parent, const Sequence& sequence, int index);
  size_t bucket_of(const Key& key) const;
  size_t place_of(NodeId node, int slot) const { return node * slots_ + slot; }
  void erase(NodeId node);

  size_t capacity_;
  size_t slots_;
  uint64_t hash_seed_;
  std::vector<Node> nodes_;  ///< Those that have ever been used.
  std::vector<BlockId> blocks_;
  std::vector<NodeId> buckets_;
  NodeId unused_ = kNoNode;
};

}  // namespace tokenmill
