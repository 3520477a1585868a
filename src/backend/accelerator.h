#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/draw.h"

namespace tokenmill {

class Collectives;
enum class BufferId : int32_t;

/// The most rows of logits that one call of Accelerator::queue_draws() takes.
inline constexpr int kMaxDrawRows = 512;

/// What a back end with memory and a stream of its own offers beside the ops.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  /// What is left of the share of the device's memory that may be used.
  virtual size_t available_bytes() const = 0;

  /// Starts the ops so far, and returns their stream. Work put on it runs before any later op.
  virtual void* submit() = 0;

  /// Where a buffer's first row lies on the device. Rows are back to back.
  virtual float* address(BufferId id) const = 0;

  /// For a model that is split over several devices.
  virtual Collectives& collectives() = 0;

  /// After reserve_scratch(): a buffer to draw from that may be wider than any matrix, for logits
  /// that ranks compute in slices.
  virtual BufferId allocate_logits(int rows, int vocab_size) = 0;

  /// Starts a draw from each of the first rows of `logits`. `draws` is copied.
  virtual void queue_draws(BufferId logits, const Draws& draws) = 0;

  /// Waits for all ops, and returns the results of the draws queued since the last call, in order.
  /// They last until the next draw is queued. A step that has begun with some of their tokens is
  /// not waited for, and may queue no draw before this call.
  virtual std::span<const Drawn> wait_for_draws() = 0;

  /// Whether a batch may name tokens that are still being drawn, as kFirstDrawnToken says.
  virtual bool takes_drawn_tokens() const { return false; }
};

}  // namespace tokenmill
