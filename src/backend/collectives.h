#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tokenmill {

/// How one rank's device reaches those of its group. All ranks make the same calls.
class RankLink {
 public:
  virtual ~RankLink() = default;

  /// Puts on `stream` a copy of every rank's `count` values to `all`, in order of rank. `own` may
  /// be this rank's place in `all`.
  virtual void gather(const float* own, size_t count, float* all, void* stream) = 0;

  /// Waits for the other ranks, and tells whether all gave the same value.
  virtual bool agree(uint64_t value) = 0;
};

/// The ops that the devices of a group run together. They are queued like any other, so that a step
/// stays one graph. Whoever queues one must submit it before waiting for another rank.
class Collectives {
 public:
  struct Group {
    RankLink* link;
    int rank;
    int ranks;
    int rows;  ///< Of every buffer that is summed.
  };

  virtual ~Collectives() = default;

  virtual void join(const Group& group) = 0;

  /// Before any step: lets each rank give an op so many values, which takes room for all ranks'.
  virtual void make_room(size_t most_values) = 0;

  /// Before the link ends, which waits for the graphs that use it.
  virtual void leave() = 0;

  /// Waits for the ops so far, which shows this device's failure.
  virtual void wait() = 0;

  /// The first rows become the sum of all ranks', in order of rank.
  virtual void sum(float* part, int rows, int width) = 0;

  /// Puts the ranks' rows, of these widths, side by side in `whole`, unless that is null.
  virtual void concatenate(const float* part, int rows, std::span<const int> widths,
                           float* whole) = 0;
};

}  // namespace tokenmill
