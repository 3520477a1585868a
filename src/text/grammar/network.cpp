#include "text/grammar/network.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace tokenmill::grammar {

Network::Network(std::vector<Edge> edges, std::vector<bool> ends, Rule root)
    : edges_(std::move(edges)), offsets_(ends.size() + 1), ends_(std::move(ends)), root_(root) {
  const std::vector<bool> live = nodes_that_end(edges_, ends_, true);
  if (!live[root.start]) fail<UsageError>("no output can satisfy it");
  std::erase_if(edges_, [&](const Edge& edge) {
    return !live[edge.to] || (edge.reads >= 0 && !live[edge.reads]);
  });
  edges_.shrink_to_fit();
  nullable_ = nodes_that_end(edges_, ends_, false);

  std::ranges::sort(edges_, {}, &Edge::from);
  std::array<bool, 257> starts_class{};
  for (const Edge& edge : edges_) {
    ++offsets_[edge.from + 1];
    has_distinct_ |= edge.opens_distinct;
    has_sets_ |= edge.opens_distinct && edge.first == '[';
    if (edge.reads == kBytes) starts_class[edge.first] = starts_class[edge.last + 1] = true;
  }
  std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
  for (size_t byte = 1; byte < classes_.size(); ++byte) {
    classes_[byte] = classes_[byte - 1] + (starts_class[byte] ? 1 : 0);
  }
}

// Walks back from the ends. An edge can be taken once its target and the rule it calls are known.
std::vector<bool> nodes_that_end(std::span<const Network::Edge> edges, std::vector<bool> found,
                                 bool reading_bytes) {
  using Edge = Network::Edge;
  std::vector<Node> pending;
  const auto take = [&](const Edge& edge) {
    if (found[edge.from] || !found[edge.to] || (edge.reads >= 0 && !found[edge.reads])) return;
    found[edge.from] = true;
    pending.push_back(edge.from);
  };
  std::vector<std::pair<Node, const Edge*>> waiting;
  for (const Edge& edge : edges) {
    if (edge.reads == Network::kBytes && !reading_bytes) continue;
    take(edge);
    waiting.emplace_back(edge.to, &edge);
    if (edge.reads >= 0) waiting.emplace_back(edge.reads, &edge);
  }
  constexpr auto kAwaited = &std::pair<Node, const Edge*>::first;
  std::ranges::sort(waiting, {}, kAwaited);

  while (!pending.empty()) {
    const Node node = pending.back();
    pending.pop_back();
    for (auto entry = std::ranges::lower_bound(waiting, node, {}, kAwaited);
         entry != waiting.end() && entry->first == node; ++entry) {
      take(*entry->second);
    }
  }
  return found;
}

}  // namespace tokenmill::grammar
