#include "backend/cuda/kernels/pages.cuh"

// Flash attention, one kernel for prefill and decode. Its steps are aligned to absolute positions,
// and one that a slot cannot see leaves that slot's state as it was, bit for bit.
namespace tokenmill::cuda {
namespace {

constexpr int kStepTokens = kStepPages * kPageTokens;

/// Finite, so that the difference of two of them is 0.
constexpr float kNoScore = -1e30F;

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

/// A tile for one KV head.
class TileView {
 public:
  __device__ __forceinline__ explicit TileView(const AttendArgs& args)
      : args_(args),
        tile_(args.tiles[blockIdx.y]),
        group_heads_(args.cache.heads / args.cache.kv_heads),
        first_(args.cache.batch[tile_.first_row]) {}

  __device__ __forceinline__ int slots() const { return tile_.slots; }
  __device__ __forceinline__ int chunk() const { return tile_.chunk; }
  __device__ __forceinline__ const int32_t* table() const { return table_of(args_.cache, first_); }

  __device__ __forceinline__ int position(int slot) const {
    return first_.position + (tile_.first_slot + slot) / group_heads_;
  }

  __device__ __forceinline__ int first_seen(int position) const {
    return args_.window == 0 ? 0 : greatest(0, position + 1 - static_cast<int>(args_.window));
  }

  /// Among all heads of all rows.
  __device__ __forceinline__ size_t head(int slot) const {
    const int index = tile_.first_slot + slot;
    return static_cast<size_t>(tile_.first_row + index / group_heads_) * args_.cache.heads +
           blockIdx.x * group_heads_ + index % group_heads_;
  }

  __device__ __forceinline__ float* partial(int chunk, int slot) const {
    const size_t index = tile_.partial + chunk * tile_.slots + slot;
    return args_.partials +
           (index * args_.cache.kv_heads + blockIdx.x) * (args_.cache.padded_dim + 2);
  }

  __device__ __forceinline__ float reciprocal(const Softmax& softmax) const {
    return 1 / (args_.cache.is_int8 != 0 ? softmax.total * kInt8Steps : softmax.total);
  }

  __device__ __forceinline__ float gated(float value, size_t index) const {
    return args_.gates == nullptr ? value : value * sigmoid(args_.gates[index]);
  }

 private:
  const AttendArgs& args_;
  AttentionTile tile_;
  int group_heads_;
  RowInfo first_;
};

template <int kDim, bool kInt8>
class BlockAttention {
 public:
  __device__ __forceinline__ explicit BlockAttention(const AttendArgs& args)
      : args_(args), tile_(args) {}

  __device__ __forceinline__ void run() {
    if (tile_.slots() == 0) return;
    begin_ = tile_.first_seen(tile_.position(0));
    end_ = tile_.position(tile_.slots() - 1) + 1;
    if (tile_.chunk() >= 0) {
      begin_ = greatest(begin_, tile_.chunk() * kChunkTokens);
      end_ = least(end_, (tile_.chunk() + 1) * kChunkTokens);
    }
    if (begin_ >= end_) return;
    const int first = begin_ / kStepTokens;
    for (int i = 0; i < kAttentionStages - 1; ++i) fetch(first + i);
    load_queries();

    const bool has_slots = warp_index() * kWarpSlots < tile_.slots();
#pragma unroll 1
    for (int step = first; step * kStepTokens < end_;) {
      const bool is_first = step == first;
      const int stop = least(end_, (step * kStepTokens / kChunkTokens + 1) * kChunkTokens);
      begin_chunk();
#pragma unroll 1
      for (; step * kStepTokens < stop; ++step) {
        wait_for_copies<kAttentionStages - 2>();
        __syncthreads();
        fetch(step + kAttentionStages - 1);
        if (!has_slots) continue;
        Scores scores = {};
        score(step, scores);
        scale(step, scores);
        weigh(step, scores);
        add_values(step, scores);
      }
      if (has_slots) end_chunk(is_first, stop == end_);
    }
  }

 private:
  static constexpr int kPageBytes = page_bytes(kDim, kInt8);
  static constexpr int kTogether = kInt8 ? 4 : 2;  // Fragments in a lane's 16 bytes.
  static constexpr int kHalfPageLoads = kDim / 8 / kTogether;
  static_assert(kAttentionStages * kStepPages * kPageBytes <= kMaxSharedBytes);

  /// The widest heads leave no registers for the queries, which then come from the L1 cache.
  static constexpr bool kHoldsQueries = kDim <= 128;

  /// A lane has two slots, and of each eight tokens two: [eight][2 * slot + token].
  using Scores = float[kStepTokens / 8][4];

  __device__ __forceinline__ static char* page(int step, int index) {
    return shared_memory() + (step % kAttentionStages * kStepPages + index) * kPageBytes;
  }

  /// Those of keys, and then those of values.
  __device__ __forceinline__ static const float* scales(int step, int eight) {
    return reinterpret_cast<const float*>(page(step, eight / 2) + 2 * kPageTokens * kDim) +
           eight % 2 * 8 + lane_index() % 4 * 2;
  }

  __device__ __forceinline__ static int slot(int which) {
    return warp_index() * kWarpSlots + which * 8 + lane_index() / 4;
  }

  __device__ __forceinline__ static uint2 fragment(const uint4& words, int index) {
    if constexpr (kInt8) {
      const uint32_t word = word_of(words, index);
      return {pair_from_bytes(word, 0), pair_from_bytes(word, 1)};
    } else {
      return {word_of(words, 2 * index), word_of(words, 2 * index + 1)};
    }
  }

  __device__ __forceinline__ void fetch(int step) const {
    if (step * kStepTokens < end_) {
#pragma unroll
      for (int index = 0; index < kStepPages; ++index) {
        const int number = step * kStepPages + index;
        const bool wanted = number * kPageTokens < end_ && (number + 1) * kPageTokens > begin_;
        const char* source = page_of(args_.cache, wanted ? tile_.table()[number] : 0, blockIdx.x);
#pragma unroll 1
        for (int at = 16 * thread_index(); at < kPageBytes; at += 16 * thread_count()) {
          copy_16_async(page(step, index) + at, source + at, wanted);
        }
      }
    }
    commit_copies();
  }

  // A lane without a slot repeats the last one, and stores nothing.
  __device__ __forceinline__ void load_queries() {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int own = least(slot(which), tile_.slots() - 1);
      positions_[which] = tile_.position(own);
      query_rows_[which] =
          reinterpret_cast<const uint2*>(args_.cache.queries + tile_.head(own) * kDim) +
          lane_index() % 4;
      if constexpr (kHoldsQueries) {
#pragma unroll
        for (int i = 0; i < kDim / 16; ++i) queries_[which][i] = query_rows_[which][4 * i];
      }
    }
  }

  __device__ __forceinline__ uint2 query(int which, int sixteen) const {
    if constexpr (kHoldsQueries) {
      return queries_[which][sixteen];
    } else {
      return query_rows_[which][4 * sixteen];
    }
  }

  __device__ __forceinline__ void score(int step, Scores& scores) const {
    constexpr int kLoads = kHalfPageLoads / 2;
#pragma unroll(kHoldsQueries ? kLoads : 1)
    for (int load = 0; load < kLoads; ++load) {
      uint4 words[kStepTokens / 8];
#pragma unroll
      for (int eight = 0; eight < kStepTokens / 8; ++eight) {
        const auto* keys = reinterpret_cast<const uint4*>(page(step, eight / 2));
        words[eight] = keys[(eight % 2 * kLoads + load) * kWarp + lane_index()];
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const uint2 upper = query(0, load * kTogether + i);
        const uint2 lower = query(1, load * kTogether + i);
#pragma unroll
        for (int eight = 0; eight < kStepTokens / 8; ++eight) {
          const uint2 keys = fragment(words[eight], i);
          mma(scores[eight], upper.x, lower.x, upper.y, lower.y, keys.x, keys.y);
        }
      }
    }
  }

  __device__ __forceinline__ void scale(int step, Scores& scores) const {
#pragma unroll
    for (int i = 0; i < kStepTokens / 2; ++i) {
      float& score = scores[i / 4][i % 4];
      if constexpr (kInt8) score *= scales(step, i / 4)[i % 2] * (1 / kInt8Steps);
      score *= args_.scale;
    }
    if (args_.cap == 0) return;
#pragma unroll
    for (int i = 0; i < kStepTokens / 2; ++i) {
      scores[i / 4][i % 4] = args_.cap * tanhf(scores[i / 4][i % 4]);
    }
  }

  /// Turns scores into weights. What a slot cannot see may be anything, even NaN.
  __device__ __forceinline__ void weigh(int step, Scores& scores) {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      Softmax& softmax = chunk_[which];
      const int first_seen = tile_.first_seen(positions_[which]);
      float top = softmax.greatest;
#pragma unroll
      for (int i = 0; i < kStepTokens / 4; ++i) {
        const int token = step * kStepTokens + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
        float& score = scores[i / 2][2 * which + i % 2];
        if (token < first_seen || token > positions_[which]) score = -INFINITY;
        top = fmaxf(top, score);
      }
      top = reduce_lanes<4>(top, Greatest());
      const float fading = quick_exp2(softmax.greatest - top);
      softmax = {top, softmax.total * fading};
#pragma unroll
      for (int i = 0; i < kStepTokens / 4; ++i) {
        float& score = scores[i / 2][2 * which + i % 2];
        score = quick_exp2(score - top);
        softmax.total += score;
        if constexpr (kInt8) {
          score = score > 0 ? score * scales(step, i / 2)[kPageTokens + i % 2] : 0;
        }
      }
#pragma unroll
      for (int i = 0; i < kDim / 4; ++i) sums_[i / 2][2 * which + i % 2] *= fading;
    }
  }

  /// The bits of a pair of values, from `token` on, that some slot sees. The others may be NaN,
  /// which a weight of zero does not cancel.
  __device__ __forceinline__ uint32_t seen(int token) const {
    const auto is_seen = [&](int each) { return each >= begin_ && each < end_; };
    return (is_seen(token) ? 0xffffU : 0) | (is_seen(token + 1) ? 0xffff0000U : 0);
  }

  __device__ __forceinline__ void add_values(int step, const Scores& weights) {
#pragma unroll
    for (int index = 0; index < kStepPages; ++index) {
      const float(&early)[4] = weights[2 * index];
      const float(&late)[4] = weights[2 * index + 1];
      const uint4 pairs = {make_pair(early[0], early[1]), make_pair(early[2], early[3]),
                           make_pair(late[0], late[1]), make_pair(late[2], late[3])};
      const int token = step * kStepTokens + index * kPageTokens + lane_index() % 4 * 2;
      const uint2 mask = kInt8 ? uint2{~0U, ~0U} : uint2{seen(token), seen(token + 8)};
      const auto* values =
          reinterpret_cast<const uint4*>(page(step, index)) + kHalfPageLoads * kWarp + lane_index();
#pragma unroll
      for (int load = 0; load < kHalfPageLoads; ++load) {
        const uint4 words = values[load * kWarp];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          const uint2 eight = fragment(words, i);
          mma(sums_[load * kTogether + i], pairs.x, pairs.y, pairs.z, pairs.w, eight.x & mask.x,
              eight.y & mask.y);
        }
      }
    }
  }

  __device__ __forceinline__ void begin_chunk() {
    chunk_[0] = chunk_[1] = {};
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i) sums_[i / 4][i % 4] = 0;
  }

  __device__ __forceinline__ void end_chunk(bool is_first, bool is_last) {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      chunk_[which].total = reduce_lanes<4>(chunk_[which].total, Sum());
      if (const int own = unhoisted(slot(which)); own < tile_.slots()) {
        if (tile_.chunk() >= 0) {
          store_partial(which, own);
        } else {
          merge_into_output(which, own, is_first, is_last);
        }
      }
    }
  }

  __device__ __forceinline__ void store_partial(int which, int own) const {
    auto* partial = reinterpret_cast<float2*>(tile_.partial(tile_.chunk(), own));
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      partial[4 * i + lane_index() % 4] = float2{sums_[i][2 * which], sums_[i][2 * which + 1]};
    }
    if (lane_index() % 4 == 0) partial[kDim / 2] = {chunk_[which].greatest, chunk_[which].total};
  }

  /// The output holds the sums of the chunks so far, which saves as many registers.
  __device__ __forceinline__ void merge_into_output(int which, int own, bool is_first,
                                                    bool is_last) {
    const Shares shares = merge(merged_[which], chunk_[which]);
    const float factor = is_last ? tile_.reciprocal(merged_[which]) : 1;
    const int first_dim = unhoisted(lane_index() % 4 * 2);
    const int dims = args_.cache.head_dim - first_dim;
    const size_t start = tile_.head(own) * args_.cache.head_dim + first_dim;
    float* output = args_.output + start;
    // All loads come before any store, so that they overlap.
    const int earlier_dims = is_first ? 0 : dims;
#pragma unroll
    for (int i = 0; i < kDim / 4; ++i) {
      const int dim = i / 2 * 8 + i % 2;
      float& sum = sums_[i / 2][2 * which + i % 2];
      sum = shares.mix(dim < earlier_dims ? output[dim] : 0, sum) * factor;
    }
#pragma unroll
    for (int i = 0; i < kDim / 4; ++i) {
      const int dim = i / 2 * 8 + i % 2;
      if (dim < dims) output[dim] = sums_[i / 2][2 * which + i % 2];
    }
    if (!is_last || args_.gates == nullptr) return;
#pragma unroll 1
    for (int i = 0; i < kDim / 4; ++i) {
      const int dim = i / 2 * 8 + i % 2;
      if (dim < dims) output[dim] = tile_.gated(output[dim], start + dim);
    }
  }

  const AttendArgs& args_;
  TileView tile_;
  int begin_ = 0;  ///< The positions that any of the block's slots sees.
  int end_ = 0;
  int positions_[2] = {};
  const uint2* query_rows_[2] = {};
  uint2 queries_[2][kHoldsQueries ? kDim / 16 : 1] = {};
  Softmax chunk_[2];  ///< Until the chunk ends, the total is this lane's part.
  Softmax merged_[2];
  float sums_[kDim / 8][4] = {};
};

template <int kDim, bool kInt8>
__global__ void __launch_bounds__(kMaxAttentionWarps* kWarp, 1)
    attend(__grid_constant__ Params<AttendArgs> args) {
  BlockAttention<kDim, kInt8>(args).run();
}

/// A thread for each dimension.
__global__ void __launch_bounds__(kMaxHeadDim)
    merge_chunks(__grid_constant__ Params<AttendArgs> args) {
  const TileView tile(args);
  const int slot = static_cast<int>(blockIdx.z);
  const int dim = thread_index();
  if (slot >= tile.slots() || dim >= args.cache.head_dim) return;
  const int position = tile.position(slot);
  const int dims = args.cache.padded_dim;
  Softmax merged;
  float sum = 0;
#pragma unroll 4
  for (int chunk = tile.first_seen(position) / kChunkTokens; chunk <= position / kChunkTokens;
       ++chunk) {
    const float* partial = tile.partial(chunk, slot);
    sum = merge(merged, {partial[dims], partial[dims + 1]}).mix(sum, partial[dim]);
  }
  const size_t index = tile.head(slot) * args.cache.head_dim + dim;
  args.output[index] = tile.gated(sum * tile.reciprocal(merged), index);
}

template <int kDim>
Kernel<AttendArgs> attend_kernel_for(bool is_int8) {
  return kernel_of<AttendArgs>(is_int8 ? attend<kDim, true> : attend<kDim, false>);
}

}  // namespace

Kernel<AttendArgs> attend_kernel(int padded_dim, bool is_int8) {
  if (padded_dim == 64) return attend_kernel_for<64>(is_int8);
  return padded_dim == 128 ? attend_kernel_for<128>(is_int8) : attend_kernel_for<256>(is_int8);
}

Kernel<AttendArgs> merge_kernel() {
  return kernel_of<AttendArgs>(merge_chunks);
}

}  // namespace tokenmill::cuda
