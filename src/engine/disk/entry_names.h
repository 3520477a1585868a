#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "scheduler/sequence.h"

namespace tokenmill {

using EntryName = std::array<unsigned char, 32>;

/// Names what is cached for each block of a sequence, by a chain of SHA-256 over the model's
/// identity, the salt and all the tokens so far. Nobody can make two prefixes share a name, or read
/// anything from one.
class EntryNames {
 public:
  /// Copies the sequence's first `blocks` blocks of tokens. `identity` must outlive it.
  EntryNames(std::string_view identity, const Sequence& sequence, int blocks);

  /// Hashes the tokens up to there, if it has not yet.
  EntryName name(int index, int slot);

  size_t tokens() const { return tokens_.size(); }

 private:
  std::string_view identity_;
  CacheSalt salt_;
  std::vector<TokenId> tokens_;
  std::vector<EntryName> chain_;  ///< For no tokens, and then for each block.
};

}  // namespace tokenmill
