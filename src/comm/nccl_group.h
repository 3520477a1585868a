#pragma once

#include <array>
#include <cstddef>
#include <mutex>
#include <thread>

#include "base/shared_library.h"
#include "comm/communicator.h"

namespace tokenmill {

/// The part of NCCL 2's binary interface that is used.
struct Nccl {
  using UniqueId = std::array<char, 128>;
  static constexpr int kFloat32 = 7;

  SharedLibrary library{"libnccl.so.2", "tensor parallelism on GPUs needs NCCL"};

  int (*get_unique_id)(UniqueId*) = library["ncclGetUniqueId"];
  int (*init_rank)(void** group, int ranks, UniqueId, int rank) = library["ncclCommInitRank"];
  int (*all_gather)(const void* own, void* all, size_t count, int type, void* group,
                    void* stream) = library["ncclAllGather"];
  int (*abort)(void* group) = library["ncclCommAbort"];
  const char* (*error_string)(int code) = library["ncclGetErrorString"];
};

/// NCCL between the GPUs of ranks [first_rank, first_rank + ranks), each of which constructs one
/// with its device current. When the job fails the group is aborted, which frees a rank that waits
/// on its device for the others. This has never run on a GPU.
class NcclGroup {
 public:
  NcclGroup(Communicator& channel, int first_rank, int ranks);

  /// Enqueues a copy of every rank's `count` values to `all`, in order of rank. NCCL's reductions
  /// would add them in an order that depends on the count.
  void gather(const float* own, size_t count, float* all, void* stream);

 private:
  void check(int code) const;

  Nccl nccl_;
  std::mutex mutex_;
  void* group_ = nullptr;  ///< Null once it is aborted.
  std::jthread watchdog_;
};

}  // namespace tokenmill
