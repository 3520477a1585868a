#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <thread>

#include "comm/communicator.h"

namespace tokenmill {

/// NCCL between the GPUs of ranks [first_rank, first_rank + ranks), each of which constructs one
/// with its device current. When the job fails the group is aborted, which frees a rank that waits
/// on its device for the others. This has never run on a GPU.
class NcclGroup {
 public:
  NcclGroup(Communicator& channel, int first_rank, int ranks);
  ~NcclGroup();

  /// Enqueues a copy of every rank's `count` values to `all`, in order of rank. NCCL's reductions
  /// would add them in an order that depends on the count.
  void gather(const float* own, size_t count, float* all, void* stream);

 private:
  struct Library;

  void check(int code) const;
  void abort();

  std::unique_ptr<Library> nccl_;
  std::mutex mutex_;
  void* group_ = nullptr;  ///< Null once it is aborted.
  std::jthread watchdog_;
};

}  // namespace tokenmill
