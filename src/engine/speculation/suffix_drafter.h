#pragma once

#include <optional>

#include "engine/speculation/drafter.h"
#include "engine/speculation/suffix_store.h"

namespace tokenmill {

/// Guesses that what followed the text's ending before will follow it again. It looks in the
/// sequence itself and, with a store, in the sequences that have ended.
class SuffixDrafter final : public Drafter {
 public:
  explicit SuffixDrafter(bool with_store);

  void propose(std::span<const DraftQuery> queries) override;
  void observe(Job& job) override;
  void release(Job& job) override;

 private:
  std::optional<SuffixStore> store_;
};

}  // namespace tokenmill
