#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace tokenmill::grammar {

using Node = int32_t;

/// A rule is the paths from its start to its end.
struct Rule {
  Node start = -1;

  Node end() const { return start + 1; }
};

/// A context-free grammar over bytes, as automata whose edges may call each other. Every node has
/// a path to its rule's end, so whatever has matched so far can be completed.
class Network {
 public:
  static constexpr Node kBytes = -1;
  static constexpr Node kNothing = -2;

  struct Edge {
    Node from;
    Node to;
    Node reads;  ///< A rule's start, kBytes or kNothing.
    uint8_t first = 0;
    uint8_t last = 0;
    /// It reads the bracket of a map or a set, whose entries matchers must keep distinct.
    bool opens_distinct = false;
  };

  /// `ends` marks the nodes that end a rule. Throws UsageError if `root` matches no text.
  Network(std::vector<Edge> edges, std::vector<bool> ends, Rule root);

  Rule root() const { return root_; }
  bool has_distinct() const { return has_distinct_; }
  bool has_sets() const { return has_sets_; }
  bool is_end(Node node) const { return ends_[node]; }
  bool matches_empty(Node start) const { return nullable_[start]; }
  std::span<const Edge> edges(Node node) const {
    return std::span(edges_).subspan(offsets_[node], offsets_[node + 1] - offsets_[node]);
  }

  /// Bytes that no edge tells apart share a class. Classes ascend with their bytes.
  int class_of(uint8_t byte) const { return classes_[byte]; }
  int class_count() const { return classes_.back() + 1; }

  size_t bytes() const { return edges_.size() * sizeof(Edge) + offsets_.size() * sizeof(int32_t); }

 private:
  std::vector<Edge> edges_;  ///< By `from`.
  std::vector<int32_t> offsets_;
  std::vector<bool> ends_;
  std::vector<bool> nullable_;
  std::array<uint8_t, 256> classes_{};
  Rule root_;
  bool has_distinct_ = false;
  bool has_sets_ = false;
};

/// `found` and the nodes that have a path to one of them, which calls only rules that end too.
std::vector<bool> nodes_that_end(std::span<const Network::Edge> edges, std::vector<bool> found,
                                 bool reading_bytes);

}  // namespace tokenmill::grammar
