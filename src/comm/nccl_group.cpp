#include "comm/nccl_group.h"

#include <chrono>
#include <utility>

namespace tokenmill {

NcclGroup::NcclGroup(Communicator& channel, int first_rank, int ranks) {
  const int self = channel.placement().rank - first_rank;
  Nccl::UniqueId id{};
  // All report first: NCCL would wait for ever for a rank that failed on its way here.
  if (self == 0) {
    for (int member = 1; member < ranks; ++member)
      receive_value<char>(channel, first_rank + member);
    check(nccl_.get_unique_id(&id));
    for (int member = 1; member < ranks; ++member) send_value(channel, first_rank + member, id);
  } else {
    send_value(channel, first_rank, char{});
    id = receive_value<Nccl::UniqueId>(channel, first_rank);
  }
  check(nccl_.init_rank(&group_, ranks, id, self));
  watchdog_ = std::jthread([this, &channel](const std::stop_token& stop) {
    while (!stop.stop_requested() && !channel.has_failed()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    const std::lock_guard lock(mutex_);
    // Unlike destroying, aborting does not wait for a rank that has died.
    nccl_.abort(std::exchange(group_, nullptr));
  });
}

void NcclGroup::gather(const float* own, size_t count, float* all, void* stream) {
  const std::lock_guard lock(mutex_);
  if (group_ == nullptr) fail("another rank has failed");
  check(nccl_.all_gather(own, all, count, Nccl::kFloat32, group_, stream));
}

void NcclGroup::check(int code) const {
  if (code != 0) fail("NCCL: {}", nccl_.error_string(code));
}

}  // namespace tokenmill
