#include "text/grammar/automaton.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace tokenmill::grammar {

Automaton::Sets::Sets() {
  std::vector<Item> none;
  number(none);
}

int32_t Automaton::Sets::number(std::vector<Item>& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
  const size_t hash = std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)});
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    if (std::ranges::equal((*this)[entry->second], items)) return entry->second;
  }
  const auto set = static_cast<int32_t>(size());
  items_.insert(items_.end(), items.begin(), items.end());
  offsets_.push_back(items_.size());
  by_hash_.emplace(hash, set);
  return set;
}

Automaton::Automaton(const Network& network)
    : network_(network), classes_(network.class_count()), moves_(classes_, kNoMatch) {}

State Automaton::start() {
  if (start_ != kUnknown) return start_;
  restart();
  reach(network_.root().start, kHere);
  return start_ = close();
}

State Automaton::work_out(State state, uint8_t byte) {
  budget_.check_slice();
  restart();
  for (const Item& item : states_[state]) {
    const auto edges = network_.edges(item.node);
    budget_.spend(1 + edges.size() / 16);
    for (const Network::Edge& edge : edges) {
      if (edge.reads == Network::kBytes && edge.first <= byte && byte <= edge.last) {
        reach(edge.to, item.origin);
      }
    }
  }
  const State target = pending_.empty() ? kNoMatch : close();
  moves_[static_cast<size_t>(state) * classes_ + network_.class_of(byte)] = target;
  return target;
}

void Automaton::restart() {
  constexpr size_t kMostKeptBuckets = 256;  // Clearing costs as much as there are.
  if (reached_.bucket_count() > kMostKeptBuckets) reached_ = std::unordered_set<uint64_t>();
  if (!reached_.empty()) reached_.clear();
  pending_.clear();
  readers_.clear();
  callers_.clear();
}

void Automaton::reach(Node node, int32_t origin) {
  budget_.spend(2);
  const uint64_t key = static_cast<uint64_t>(node) << 32 | static_cast<uint32_t>(origin);
  if (reached_.insert(key).second) pending_.push_back({0, node, origin});
}

void Automaton::follow(Item item) {
  // A rule that ends where it began has been stepped over already, below.
  if (network_.is_end(item.node) && item.origin != kHere) {
    for (const Item& caller :
         std::ranges::equal_range(origins_[item.origin], item.node - 1, {}, &Item::rule)) {
      reach(caller.node, caller.origin == kHere ? item.origin : caller.origin);
    }
  }
  bool reads = false;
  const auto edges = network_.edges(item.node);
  budget_.spend(edges.size() / 16);
  for (const Network::Edge& edge : edges) {
    if (edge.reads == Network::kBytes) {
      reads = true;
      continue;
    }
    if (edge.reads != Network::kNothing) {
      callers_.push_back({edge.reads, edge.to, item.origin});
      reach(edge.reads, kHere);
      if (!network_.matches_empty(edge.reads)) continue;
    }
    reach(edge.to, item.origin);
  }
  if (reads) readers_.push_back(item);
  if (item.node == network_.root().end()) readers_.push_back({0, item.node, 0});
}

State Automaton::close() {
  while (!pending_.empty()) {
    const Item item = pending_.back();
    pending_.pop_back();
    follow(item);
  }
  const int32_t here = origins_.number(callers_);
  for (Item& item : readers_) {
    if (item.origin == kHere) item.origin = here;
  }
  const State state = states_.number(readers_);
  const size_t known = moves_.size();
  moves_.resize(states_.size() * classes_, kUnknown);
  budget_.spend((moves_.size() - known) / 4);
  return state;
}

bool Automaton::is_complete(State state) const {
  return std::ranges::binary_search(states_[state], Item{0, network_.root().end(), 0});
}

int Automaton::only_byte(State state) {
  int only = -1;
  for (const Item& item : states_[state]) {
    const auto edges = network_.edges(item.node);
    budget_.spend(1 + edges.size() / 16);
    for (const Network::Edge& edge : edges) {
      if (edge.reads != Network::kBytes) continue;
      if (edge.first != edge.last || (only >= 0 && only != edge.first)) return -1;
      only = edge.first;
    }
  }
  return only;
}

bool Automaton::opens_distinct(State state, char bracket) {
  return std::ranges::any_of(states_[state], [&](const Item& item) {
    const auto edges = network_.edges(item.node);
    budget_.spend(1 + edges.size() / 16);
    return std::ranges::any_of(edges, [&](const Network::Edge& edge) {
      return edge.opens_distinct && edge.first == static_cast<uint8_t>(bracket);
    });
  });
}

void Automaton::adopt(const Automaton& other, std::span<State* const> states) {
  std::vector<bool> needed(other.origins_.size());
  const auto need = [&](std::span<const Item> items) {
    for (const Item& item : items) {
      if (item.origin != kHere) needed[item.origin] = true;
    }
  };
  for (const State* state : states) need(other.states_[*state]);
  // A set names only older ones, which have lower numbers.
  for (auto origin = static_cast<int32_t>(needed.size()); origin-- > 0;) {
    if (needed[origin]) need(other.origins_[origin]);
  }

  std::vector<int32_t> numbers(needed.size());
  const auto translate = [&](std::span<const Item> items) {
    readers_.assign(items.begin(), items.end());
    for (Item& item : readers_) {
      if (item.origin != kHere) item.origin = numbers[item.origin];
    }
  };
  for (int32_t origin = 0; std::cmp_less(origin, needed.size()); ++origin) {
    if (!needed[origin]) continue;
    translate(other.origins_[origin]);
    numbers[origin] = origins_.number(readers_);
  }
  for (State* state : states) {
    translate(other.states_[*state]);
    *state = states_.number(readers_);
  }
  moves_.resize(states_.size() * classes_, kUnknown);
}

size_t Automaton::bytes() const {
  const size_t scratch =
      reached_.size() * 48 +
      (pending_.capacity() + readers_.capacity() + callers_.capacity()) * sizeof(Item);
  return states_.bytes() + origins_.bytes() + moves_.capacity() * sizeof(State) + scratch;
}

}  // namespace tokenmill::grammar
