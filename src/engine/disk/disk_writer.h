#pragma once

#include <memory>
#include <vector>

#include "engine/disk/disk_context.h"
#include "engine/disk/entry_names.h"
#include "engine/disk/io_thread.h"

namespace tokenmill {

/// Writes cached blocks behind the engine's back, on a thread of its own. It holds none of them: a
/// block that is evicted before its turn is left out, so a slow disk takes no memory from requests.
class DiskWriter {
 public:
  explicit DiskWriter(const std::shared_ptr<DiskContext>& context);
  /// Gives what was handed over some time to be written.
  ~DiskWriter();

  // As in PrefixStore. The caller waits at most for the copy of one piece.
  void offer(const Sequence& sequence, std::vector<StoredBlock> blocks);
  void forget(BlockId block);

  bool has_offers() const { return !offers_.empty(); }

  /// Starts on the offers so far, or drops them. No step may be writing their blocks.
  void hand_over();
  void drop_offers() { offers_.clear(); }

 private:
  struct Offer {
    EntryNames names;
    std::vector<StoredBlock> blocks;
    std::vector<uint32_t> generations;  ///< Each block's, when it was offered.
  };
  struct Queue;

  std::shared_ptr<Queue> queue_;
  std::vector<Offer> offers_;
  IoThread thread_;
};

}  // namespace tokenmill
