#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/disk/disk_context.h"
#include "engine/disk/io_thread.h"
#include "scheduler/sequence.h"

namespace tokenmill {

/// Carries out sequences' searches and reads on a thread of its own, an entry of each in turn. If
/// the disk falls behind, they all end with what they have, and it is left alone for a while.
class DiskReader {
 public:
  /// `on_done` is called from that thread when collect() has something to do, but never once every
  /// sequence has been collected or cancelled.
  DiskReader(const std::shared_ptr<DiskContext>& context, std::function<void()> on_done);
  ~DiskReader();

  bool is_available() const;

  /// Starts what the stage of the sequence's `restore` calls for.
  void start(Sequence& sequence);

  /// Waits at most for the copy of one piece.
  void cancel(Sequence& sequence);

  /// Takes the sequences whose work has ended to their next stage.
  void collect();

 private:
  struct Task;
  struct Queue;

  std::shared_ptr<Queue> queue_;
  std::vector<std::pair<Sequence*, std::shared_ptr<Task>>> awaited_;
  Instant rests_until_;
  IoThread thread_;
};

}  // namespace tokenmill
