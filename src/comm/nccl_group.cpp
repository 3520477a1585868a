#include "comm/nccl_group.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"

namespace tokenmill {

NcclGroup::NcclGroup(Communicator& channel, int first_rank, int ranks)
    : channel_(channel), first_rank_(first_rank), votes_(ranks) {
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
    std::unique_lock lock(mutex_);
    void* group = std::exchange(group_, nullptr);
    lock.unlock();
    // Unlike destroying, aborting does not wait for a rank that has died. It does wait until this
    // rank's thread has destroyed its graphs.
    nccl_.abort(group);
  });
}

void NcclGroup::gather(const float* own, size_t count, float* all, void* stream) {
  const std::lock_guard lock(mutex_);
  if (group_ == nullptr) fail("another rank has failed");
  check(nccl_.all_gather(own, all, count, Nccl::kFloat32, group_, stream));
}

bool NcclGroup::agree(uint64_t value) {
  for (int member = 0; member < std::ssize(votes_); ++member) {
    votes_[member] = value;
    if (first_rank_ + member == channel_.placement().rank) continue;
    channel_.receive(first_rank_ + member, as_writable_bytes(std::span(&votes_[member], 1)));
    channel_.send(first_rank_ + member, as_bytes(std::span(&value, 1)));
  }
  channel_.wait();
  return std::ranges::count(votes_, value) == std::ssize(votes_);
}

void NcclGroup::check(int code) const {
  if (code != 0) fail("NCCL: {}", nccl_.error_string(code));
}

}  // namespace tokenmill
