#pragma once

#include "backend/accelerator.h"
#include "comm/communicator.h"

namespace tokenmill {

/// Rank 0's device, as that of a model that is split. It takes no tokens that are still being
/// drawn, since the other ranks need them too.
class SplitAccelerator final : public Accelerator {
 public:
  SplitAccelerator(Accelerator& own, Communicator& channel) : own_(own), channel_(channel) {}

  size_t available_bytes() const override { return own_.available_bytes(); }
  void* submit() override { return own_.submit(); }
  float* address(BufferId id) const override { return own_.address(id); }
  Collectives& collectives() override { return own_.collectives(); }

  BufferId allocate_logits(int rows, int vocab_size) override {
    return own_.allocate_logits(rows, vocab_size);
  }

  void queue_draws(BufferId logits, const Draws& draws) override {
    own_.queue_draws(logits, draws);
  }

  std::span<const Drawn> wait_for_draws() override {
    const std::span<const Drawn> drawn = own_.wait_for_draws();
    // A gather that was aborted ends as if all were well. This throws if the job has failed.
    channel_.wait();
    return drawn;
  }

 private:
  Accelerator& own_;
  Communicator& channel_;
};

}  // namespace tokenmill
