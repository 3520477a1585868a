#pragma once

#include "backend/collectives.h"
#include "backend/cuda/command_queue.h"

namespace tokenmill::cuda {

/// Ranks only exchange copies, and each adds them up itself: NCCL's reductions would add in an
/// order that depends on the number of rows.
class RankCollectives final : public Collectives {
 public:
  RankCollectives(const Gpu& gpu, CommandQueue& queue) : gpu_(gpu), queue_(queue) {}

  void join(const Group& group) override;
  void make_room(size_t most_values) override;
  void leave() override { queue_.set_link(nullptr); }
  void wait() override { queue_.finish(); }
  void sum(float* part, int rows, int width) override;
  void concatenate(const float* part, int rows, std::span<const int> widths, float* whole) override;

 private:
  const Gpu& gpu_;
  CommandQueue& queue_;
  Group group_{};
  DeviceArray<float> gathered_;
  size_t most_values_ = 0;
};

}  // namespace tokenmill::cuda
