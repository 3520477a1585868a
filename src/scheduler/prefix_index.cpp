#include "scheduler/prefix_index.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "scheduler/hash.h"

namespace tokenmill {
namespace {

// Unlike the nodes, the buckets are all touched at once.
constexpr size_t kMostBuckets = size_t{1} << 20;

}  // namespace

PrefixIndex::PrefixIndex(size_t nodes, int slots, uint64_t hash_seed)
    : capacity_(nodes),
      slots_(slots),
      hash_seed_(hash_seed),
      buckets_(std::min(nodes, kMostBuckets), kNoNode) {
  nodes_.reserve(nodes);
  blocks_.reserve(nodes * slots);
}

PrefixIndex::Key PrefixIndex::key_of(NodeId parent, const Sequence& sequence, int index) {
  Key key{.parent = parent};
  const int first = index * kBlockTokens;
  std::copy_n(sequence.tokens.begin() + first, kBlockTokens, key.tokens.begin());
  key.images = images_before(sequence.image_runs, first + kBlockTokens);
  if (index == 0) key.salt = sequence.cache_salt;
  return key;
}

size_t PrefixIndex::bucket_of(const Key& key) const {
  uint64_t hash = hash_step(hash_seed_, key.parent);
  for (const TokenId token : key.tokens) hash = hash_step(hash, token);
  hash = hash_step(hash, std::bit_cast<std::array<uint64_t, 4>>(key.images)[0]);
  if (key.salt) {
    for (const char byte : *key.salt) hash = hash_step(hash, static_cast<unsigned char>(byte));
  }
  return hash % buckets_.size();
}

NodeId PrefixIndex::find(NodeId parent, const Sequence& sequence, int index) const {
  const Key key = key_of(parent, sequence, index);
  NodeId node = buckets_[bucket_of(key)];
  while (node != kNoNode && nodes_[node].key != key) node = nodes_[node].next;
  return node;
}

NodeId PrefixIndex::insert(NodeId parent, const Sequence& sequence, int index) {
  if (unused_ == kNoNode) {
    unused_ = static_cast<NodeId>(nodes_.size());
    nodes_.emplace_back();
    blocks_.insert(blocks_.end(), slots_, kNoBlock);
  }
  const NodeId id = unused_;
  Node& node = nodes_[id];
  unused_ = node.next;
  node.key = key_of(parent, sequence, index);
  node.next = std::exchange(buckets_[bucket_of(node.key)], id);
  if (parent != kNoNode) ++nodes_[parent].children;
  return id;
}

void PrefixIndex::unpin(NodeId node) {
  --nodes_[node].uses;
  while (node != kNoNode && nodes_[node].uses == 0 && nodes_[node].children == 0) {
    const NodeId parent = nodes_[node].key.parent;
    erase(node);
    if (parent != kNoNode) --nodes_[parent].children;
    node = parent;
  }
}

void PrefixIndex::fill(NodeId node, int slot, BlockId block) {
  blocks_[place_of(node, slot)] = block;
  pin(node);
}

void PrefixIndex::clear(NodeId node, int slot) {
  blocks_[place_of(node, slot)] = kNoBlock;
  unpin(node);
}

void PrefixIndex::erase(NodeId node) {
  NodeId* link = &buckets_[bucket_of(nodes_[node].key)];
  while (*link != node) link = &nodes_[*link].next;
  *link = nodes_[node].next;
  nodes_[node] = {.next = std::exchange(unused_, node)};
}

}  // namespace tokenmill
