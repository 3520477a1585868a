#include "comm/nccl_group.h"

#include <array>
#include <chrono>
#include <utility>

#include "comm/shared_library.h"

namespace tokenmill {

/// The part of NCCL 2's binary interface that is used.
struct NcclGroup::Library {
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

NcclGroup::NcclGroup(Communicator& channel, int first_rank, int ranks)
    : nccl_(std::make_unique<Library>()) {
  const int self = channel.placement().rank - first_rank;
  Library::UniqueId id{};
  // All report first: NCCL would wait for ever for a rank that failed on its way here.
  if (self == 0) {
    for (int member = 1; member < ranks; ++member)
      receive_value<char>(channel, first_rank + member);
    check(nccl_->get_unique_id(&id));
    for (int member = 1; member < ranks; ++member) send_value(channel, first_rank + member, id);
  } else {
    send_value(channel, first_rank, char{});
    id = receive_value<Library::UniqueId>(channel, first_rank);
  }
  check(nccl_->init_rank(&group_, ranks, id, self));
  watchdog_ = std::jthread([this, &channel](const std::stop_token& stop) {
    while (!stop.stop_requested() && !channel.has_failed()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    abort();
  });
}

NcclGroup::~NcclGroup() = default;

// Unlike destroying, aborting does not wait for a rank that has died.
void NcclGroup::abort() {
  const std::lock_guard lock(mutex_);
  nccl_->abort(std::exchange(group_, nullptr));
}

void NcclGroup::gather(const float* own, size_t count, float* all, void* stream) {
  const std::lock_guard lock(mutex_);
  if (group_ == nullptr) fail("another rank has failed");
  check(nccl_->all_gather(own, all, count, Library::kFloat32, group_, stream));
}

void NcclGroup::check(int code) const {
  if (code != 0) fail("NCCL: {}", nccl_->error_string(code));
}

}  // namespace tokenmill
