#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/grammar/automaton.h"
#include "text/grammar/grammar.h"

namespace tokenmill::grammar {

/// What the matchers of one grammar have worked out. One thread at a time may use it, and them.
class Tables {
 public:
  explicit Tables(Grammar grammar);

  const Grammar& grammar() const { return grammar_; }

  /// Throws TooComplex after abandon().
  Automaton& automaton();

  bool knows_start() const { return automaton_ && automaton_->knows_start(); }
  bool has_mask(State state) const { return masks_.contains(state); }
  const std::vector<uint32_t>& mask(State state);

  /// Keeps `state` valid through compact().
  void pin(State& state) { pinned_.push_back(&state); }
  void unpin(State& state) { std::erase(pinned_, &state); }

  /// Drops all that no pinned state needs.
  void compact();
  int compactions() const { return compactions_; }

  /// Whether it has grown enough since compact() to be worth another.
  bool can_shrink() const { return bytes() > 2 * compact_bytes_; }

  /// Drops everything, so that its matchers fail.
  void abandon();

  size_t bytes() const;

 private:
  Grammar grammar_;
  std::unique_ptr<Automaton> automaton_;
  std::unordered_map<State, std::vector<uint32_t>> masks_;
  std::vector<State*> pinned_;
  size_t compact_bytes_ = 0;
  int compactions_ = 0;
};

/// Keeps tables within a number of bytes, at the expense of the tenant that holds the most. Tables
/// are shared only under one tenant and salt, since their speed shows what they have matched. One
/// thread at a time may use it.
class TablePool {
 public:
  explicit TablePool(size_t most_bytes) : most_bytes_(most_bytes) {}

  std::shared_ptr<Tables> get(const Grammar& grammar, uint64_t tenant, std::string_view salt);

  /// Drops unused tables, compacts others and as a last resort abandons them, until they fit.
  void trim();

  size_t bytes() const;

 private:
  struct Entry {
    uint64_t tenant;
    std::string salt;
    std::shared_ptr<Tables> tables;

    bool is_unused() const { return tables.use_count() == 1; }
    size_t bytes() const;
  };

  void shrink_tenant(uint64_t tenant);

  size_t most_bytes_;
  std::vector<Entry> entries_;  ///< The last asked for last.
};

}  // namespace tokenmill::grammar
