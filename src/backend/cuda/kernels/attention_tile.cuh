#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/pages.cuh"

// What attending to chunks and merging them have in common, so that both give the same bits.
namespace tokenmill::cuda {

/// Finite, so that the difference of two of them is 0.
inline constexpr float kNoScore = -1e30F;

/// Scores are in powers of two.
struct Softmax {
  float greatest = kNoScore;
  float total = 0;
};

/// What the sums so far and those of the next chunk are multiplied by.
struct Shares {
  float earlier;
  float later;

  __device__ __forceinline__ float mix(float so_far, float chunk) const {
    return fmaf(chunk, later, so_far * earlier);
  }
};

__device__ __forceinline__ Shares merge(Softmax& so_far, const Softmax& chunk) {
  const float top = fmaxf(so_far.greatest, chunk.greatest);
  const Shares shares{quick_exp2(so_far.greatest - top), quick_exp2(chunk.greatest - top)};
  so_far = {top, shares.mix(so_far.total, chunk.total)};
  return shares;
}

/// The block's tile, for its KV head.
class TileView {
 public:
  __device__ __forceinline__ explicit TileView(const AttendArgs& args)
      : args_(args),
        tile_(args.tiles[blockIdx.y]),
        group_heads_(args.cache.heads / args.cache.kv_heads) {}

  __device__ __forceinline__ int slots() const { return tile_.slots; }
  __device__ __forceinline__ int chunk() const { return tile_.chunk; }
  __device__ __forceinline__ const int32_t* table() const { return table_of(args_.cache, tile_); }

  // Neither falls from one slot to the next.
  __device__ __forceinline__ int first_seen(int slot) const {
    return args_.window == 0 ? 0 : greatest(0, position(slot) + 1 - args_.window);
  }

  __device__ __forceinline__ int last_seen(int slot) const {
    if (args_.ahead == 0) return position(slot);
    return least(position(slot) + args_.ahead, args_.cache.batch[row(slot)].horizon);
  }

  /// Among all heads of all rows.
  __device__ __forceinline__ size_t head(int slot) const {
    return static_cast<size_t>(row(slot)) * args_.cache.heads + head_in_row(slot);
  }

  /// A sink is a chunk of one position, whose value is zero.
  __device__ __forceinline__ Softmax before_chunks(int slot) const {
    if (args_.sinks == nullptr) return {};
    return {fmaxf(args_.sinks[head_in_row(slot)] * kLog2E, kNoScore), 1};
  }

  __device__ __forceinline__ float* partial(int chunk, int slot) const {
    const size_t index = tile_.partial + chunk * tile_.slots + slot;
    return args_.partials +
           (index * args_.cache.kv_heads + blockIdx.x) * (args_.cache.format.dims + 2);
  }

  __device__ __forceinline__ float reciprocal(const Softmax& softmax) const {
    return 1 / (softmax.total * (args_.cache.format.kind == PageKind::bytes ? kInt8Steps : 1));
  }

  __device__ __forceinline__ float gated(float value, size_t index) const {
    return args_.gates == nullptr ? value : value * sigmoid(args_.gates[index]);
  }

 private:
  __device__ __forceinline__ int row(int slot) const {
    return tile_.first_row + (tile_.first_slot + slot) / group_heads_;
  }

  __device__ __forceinline__ int position(int slot) const {
    return tile_.first_position + (tile_.first_slot + slot) / group_heads_;
  }

  __device__ __forceinline__ int head_in_row(int slot) const {
    return static_cast<int>(blockIdx.x) * group_heads_ + (tile_.first_slot + slot) % group_heads_;
  }

  const AttendArgs& args_;
  AttentionTile tile_;
  int group_heads_;
};

}  // namespace tokenmill::cuda
