#include "comm/nccl_group.h"

#include <array>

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
  if (self == 0) {
    check(nccl_->get_unique_id(&id));
    for (int member = 1; member < ranks; ++member) send_value(channel, first_rank + member, id);
  } else {
    id = receive_value<Library::UniqueId>(channel, first_rank);
  }
  check(nccl_->init_rank(&group_, ranks, id, self));
}

// Unlike destroying, aborting does not wait for a rank that has died.
NcclGroup::~NcclGroup() {
  nccl_->abort(group_);
}

void NcclGroup::gather(const float* own, size_t count, float* all, void* stream) {
  check(nccl_->all_gather(own, all, count, Library::kFloat32, group_, stream));
}

void NcclGroup::check(int code) const {
  if (code != 0) fail("NCCL: {}", nccl_->error_string(code));
}

}  // namespace tokenmill
