#pragma once

#include <optional>

#include "engine/speculation/candidates.h"
#include "engine/speculation/suffix_store.h"

namespace tokenmill {

/// Guesses that what followed the text's ending before will follow it again. It looks in the
/// sequence itself and, with a store, in the sequences that have ended. Only construction
/// allocates.
class SuffixDrafter {
 public:
  explicit SuffixDrafter(bool with_store);

  void propose(std::span<const DraftQuery> queries);
  void observe(Job& job);
  void release(Job& job);

 private:
  std::optional<SuffixStore> store_;
};

}  // namespace tokenmill
