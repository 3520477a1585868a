#include "text/grammar/tables.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "text/grammar/token_index.h"

namespace tokenmill::grammar {

Tables::Tables(Grammar grammar)
    : grammar_(std::move(grammar)), automaton_(std::make_unique<Automaton>(grammar_.network())) {}

Automaton& Tables::automaton() {
  if (!automaton_) throw TooComplex("the grammar is too large or too ambiguous");
  return *automaton_;
}

const std::vector<uint32_t>& Tables::mask(State state) {
  if (const auto known = masks_.find(state); known != masks_.end()) return known->second;
  std::vector<uint32_t> words(grammar_.tokens().mask_words());
  grammar_.tokens().fill_mask(automaton(), state, words);
  return masks_.emplace(state, std::move(words)).first->second;
}

void Tables::compact() {
  auto fresh = std::make_unique<Automaton>(grammar_.network());
  fresh->adopt(automaton(), pinned_);
  automaton_ = std::move(fresh);
  masks_.clear();
  compact_bytes_ = bytes();
  ++compactions_;
}

void Tables::abandon() {
  automaton_.reset();
  masks_.clear();
}

size_t Tables::bytes() const {
  constexpr size_t kBytesPerEntry = 64;
  const size_t mask_bytes = grammar_.tokens().mask_words() * sizeof(uint32_t) + kBytesPerEntry;
  return (automaton_ ? automaton_->bytes() : 0) + masks_.size() * mask_bytes;
}

// While a request has the grammar, it counts against that request's quota.
size_t TablePool::Entry::bytes() const {
  return tables->bytes() + (is_unused() ? tables->grammar().bytes() : 0);
}

std::shared_ptr<Tables> TablePool::get(const Grammar& grammar, uint64_t tenant,
                                       std::string_view salt) {
  constexpr int kMostUnused = 256;
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return &entry.tables->grammar().network() == &grammar.network() && entry.tenant == tenant &&
           entry.salt == salt;
  });
  if (found != entries_.end()) {
    std::rotate(found, found + 1, entries_.end());
    return entries_.back().tables;
  }
  if (std::ranges::count_if(entries_, &Entry::is_unused) >= kMostUnused) {
    entries_.erase(std::ranges::find_if(entries_, &Entry::is_unused));
  }
  entries_.push_back({tenant, std::string(salt), std::make_shared<Tables>(grammar)});
  return entries_.back().tables;
}

size_t TablePool::bytes() const {
  size_t total = 0;
  for (const Entry& entry : entries_) total += entry.bytes();
  return total;
}

void TablePool::trim() {
  while (bytes() > most_bytes_) {
    std::map<uint64_t, size_t> held;
    for (const Entry& entry : entries_) held[entry.tenant] += entry.bytes();
    shrink_tenant(
        std::ranges::max_element(held, {}, [](const auto& each) { return each.second; })->first);
  }
}

void TablePool::shrink_tenant(uint64_t tenant) {
  // Of unused ones, the first is the oldest.
  const auto chosen = std::ranges::max_element(entries_, {}, [&](const Entry& entry) {
    const bool used = !entry.is_unused();
    return std::tuple(entry.tenant == tenant, !used, used && entry.tables->can_shrink(),
                      used ? entry.bytes() : 0);
  });
  if (!chosen->is_unused() && chosen->tables->can_shrink()) return chosen->tables->compact();
  chosen->tables->abandon();
  entries_.erase(chosen);
}

}  // namespace tokenmill::grammar
