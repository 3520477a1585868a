#pragma once

#include <mutex>
#include <thread>
#include <vector>

#include "backend/collectives.h"
#include "comm/communicator.h"
#include "comm/nccl_library.h"

namespace tokenmill {

/// NCCL between the GPUs of ranks [first_rank, first_rank + ranks), each of which constructs one
/// with its device current. When the job fails the group is aborted, which frees a rank that waits
/// on its device for the others. This has never run on a GPU.
class NcclGroup final : public RankLink {
 public:
  NcclGroup(Communicator& channel, int first_rank, int ranks);

  void gather(const float* own, size_t count, float* all, void* stream) override;
  bool agree(uint64_t value) override;

 private:
  void check(int code) const;

  Communicator& channel_;
  int first_rank_;
  std::vector<uint64_t> votes_;
  Nccl nccl_ = open_nccl();
  std::mutex mutex_;
  void* group_ = nullptr;  ///< Null once it is aborted.
  std::jthread watchdog_;
};

}  // namespace tokenmill
