#pragma once

#include "backend/accelerator.h"
#include "backend/cuda/context.h"
#include "backend/cuda/draw_queue.h"
#include "backend/cuda/rank_collectives.h"

namespace tokenmill::cuda {

/// What goes into a step and what comes out of it: its batch, and its draws.
class CudaAccelerator : public Accelerator {
 public:
  explicit CudaAccelerator(Context& context)
      : context_(context),
        batch_upload_(context.gpu, context.queue),
        draws_(context.gpu, context.queue),
        collectives_(context.gpu, context.queue) {}

  static size_t scratch_bytes(int rows, size_t vocab_size) {
    return DrawQueue::scratch_bytes(rows, vocab_size);
  }
  void reserve(int rows, size_t vocab_size);

  void begin_step(const Batch& batch);

  size_t available_bytes() const override { return context_.gpu.available_bytes(); }
  float* address(BufferId id) const override { return context_.buffers.address(id); }
  void* submit() override;
  Collectives& collectives() override { return collectives_; }
  BufferId allocate_logits(int rows, int vocab_size) override;
  void queue_draws(BufferId logits, const Draws& draws) override;
  std::span<const Drawn> wait_for_draws() override { return draws_.wait(); }
  bool takes_drawn_tokens() const override { return true; }

 private:
  Context& context_;
  Upload batch_upload_;
  DrawQueue draws_;
  RankCollectives collectives_;
  int max_rows_ = 0;
};

}  // namespace tokenmill::cuda
