#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "scheduler/sequence.h"

namespace tokenmill {

using EntryName = Digest;

/// Names what is cached for each block of a sequence, by a chain of SHA-256 over the model's
/// identity, the salt and all the tokens and images so far. Nobody can make two prefixes share a
/// name, or read anything from one.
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
  ImageRuns image_runs_;          ///< Only their places and keys are read.
  std::vector<EntryName> chain_;  ///< For no tokens, and then for each block.
};

}  // namespace tokenmill
