#pragma once

#include <vector>

#include "scheduler/sequence.h"

namespace tokenmill {

/// A slower and larger place for cached blocks, such as a disk. No call waits for it. It answers
/// between steps, by changing a sequence's `restore`.
class PrefixStore {
 public:
  virtual ~PrefixStore() = default;

  /// False while it is not worth asking.
  virtual bool is_available() const = 0;

  /// Finds what it has of the blocks that the sequence's `restore` asks for.
  virtual void search(Sequence& sequence) = 0;

  /// Fills the blocks of the sequence's `restore`, in order, as far as it can.
  virtual void read(Sequence& sequence) = 0;

  /// Ends a search or a read. From now on it touches neither the sequence nor its blocks.
  virtual void cancel(Sequence& sequence) = 0;

  /// Asks it to keep these cached blocks of the sequence, which nobody need hold meanwhile.
  virtual void offer(const Sequence& sequence, std::vector<StoredBlock> blocks) = 0;

  /// This block, or the chain that it starts, leaves the cache and is about to change.
  virtual void forget(BlockId block) = 0;
};

}  // namespace tokenmill
