#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "scheduler/prefix_store.h"
#include "support/hashing_cache.h"

namespace tokenmill {

/// What outlives a scheduler: a block's bytes by salt, prefix, slot and place in a chain.
using StoredBytes =
    std::map<std::tuple<std::string, std::vector<TokenId>, int, int>, std::vector<std::byte>>;

/// A store that does its work late, in any order, and sometimes not at all.
class FakeStore final : public PrefixStore {
 public:
  FakeStore(StoredBytes& stored, HashingCache& cache, int blocks, const CacheLayout& layout)
      : stored_(stored),
        memory_(cache.memory()),
        block_bytes_(memory_.size() / blocks),
        slots_(static_cast<int>(layout.windows.size()) + 1) {}

  /// Says whether something happens that does once in so many times.
  std::function<bool(int)> one_in = [](int) { return false; };
  int failed_reads = 0;

  bool is_available() const override { return !one_in(20); }
  void search(Sequence& sequence) override { awaited_.push_back(&sequence); }
  void cancel(Sequence& sequence) override { std::erase(awaited_, &sequence); }

  void read(Sequence& sequence) override {
    for (const StoredBlock& block : sequence.restore->blocks) {
      std::ranges::fill(bytes_of(block), std::byte{0x5a});
    }
    awaited_.push_back(&sequence);
  }

  void offer(const Sequence& sequence, std::vector<StoredBlock> blocks) override {
    for (size_t i = 0; i < blocks.size(); ++i) {
      const Key key = key_of(sequence, blocks, i);
      offers_.push_back({key, blocks[i], blocks[i - std::get<3>(key)].block});
    }
  }

  void forget(BlockId block) override {
    std::erase_if(offers_, [&](const Offer& offer) { return offer.chain == block; });
  }

  bool is_awaited() const { return !awaited_.empty(); }

  void between_steps() {
    std::erase_if(awaited_, [&](Sequence* sequence) {
      if (one_in(2)) return false;
      sequence->restore->stage == Restore::Stage::searching ? find(*sequence) : fill(*sequence);
      return true;
    });
    if (one_in(2)) return;
    for (const Offer& offer : std::exchange(offers_, {})) {
      stored_[offer.key].assign(bytes_of(offer.block).begin(), bytes_of(offer.block).end());
    }
  }

 private:
  using Key = StoredBytes::key_type;

  struct Offer {
    Key key;
    StoredBlock block;
    BlockId chain;
  };

  static Key key_of(const Sequence& sequence, const std::vector<StoredBlock>& list, size_t at) {
    const StoredBlock& block = list[at];
    const auto before = std::count_if(list.begin(), list.begin() + at, [&](const auto& other) {
      return other.index == block.index && other.slot == block.slot;
    });
    const auto first = sequence.tokens.begin();
    return {sequence.cache_salt ? *sequence.cache_salt : "",
            {first, first + (block.index + 1) * kBlockTokens},
            block.slot,
            static_cast<int>(before)};
  }

  std::span<std::byte> bytes_of(const StoredBlock& block) const {
    return memory_.subspan(block.block * block_bytes_, block_bytes_);
  }

  void find(Sequence& sequence) const {
    Restore& restore = *sequence.restore;
    restore.stage = Restore::Stage::found;
    if (one_in(10)) restore.end = (restore.first + restore.end) / 2;
    for (int index = restore.first; index < restore.end; ++index) {
      for (int slot = 0; slot < slots_; ++slot) {
        restore.found.push_back(stored_.count(key_of(sequence, {{index, slot, kNoBlock}}, 0)));
      }
    }
  }

  void fill(Sequence& sequence) {
    Restore& restore = *sequence.restore;
    restore.stage = Restore::Stage::read;
    for (; restore.filled < restore.blocks.size(); ++restore.filled) {
      const Key key = key_of(sequence, restore.blocks, restore.filled);
      if (!stored_.contains(key) || (std::get<3>(key) == 0 && one_in(15))) {
        ++failed_reads;
        return;
      }
      std::ranges::copy(stored_[key], bytes_of(restore.blocks[restore.filled]).begin());
    }
  }

  StoredBytes& stored_;
  std::span<std::byte> memory_;
  size_t block_bytes_;
  int slots_;
  std::vector<Sequence*> awaited_;
  std::vector<Offer> offers_;
};

}  // namespace tokenmill
