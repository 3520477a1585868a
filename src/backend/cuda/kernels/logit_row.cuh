#pragma once

#include "backend/cuda/kernels/delays.cuh"
#include "backend/cuda/kernels/logit_runs.cuh"

namespace tokenmill::cuda {

/// Answers questions about a row, which all of a block's threads ask together. A NaN is passed
/// over.
class LogitRow {
 public:
  __device__ __forceinline__ explicit LogitRow(const LogitRuns& runs)
      : runs_(runs), size_(runs.size) {
    for_each_summary([&](const RunSummary& run) { max_ = fmaxf(max_, run.max); });
    max_ = reduce_block(max_, Greatest());
    int best = size_;
    for_each_from(max_, [&](int token, float) { best = least(best, token); });
    best_ = reduce_block(best, Least()) % size_;
  }

  __device__ __forceinline__ float operator[](int token) const { return runs_[token]; }
  __device__ __forceinline__ int best() const { return best_; }
  __device__ __forceinline__ float max() const { return max_; }

  __device__ __forceinline__ int count_above(float bound) const {
    int count = 0;
    for_each_from(fmaxf(bound, -FLT_MAX),
                  [&](int, float logit) { count += logit <= bound ? 0 : 1; });
    return reduce_block(count, Sum());
  }

  /// Leaves out the tokens that together weigh less than a rounding error.
  __device__ __forceinline__ float raised(float floor, float temperature) const {
    return fmaxf(fmaxf(floor, max_ - fminf(31 * temperature, FLT_MAX / 2)), -FLT_MAX);
  }

  __device__ __forceinline__ float weigh(float temperature, float floor) const {
    float total = 0;
    for_each_from(raised(floor, temperature),
                  [&](int, float logit) { total += weight_of(logit, max_, temperature); });
    return reduce_block(total, Sum());
  }

  /// At the temperature of the survey.
  __device__ __forceinline__ float weigh_all(float temperature) const {
    float total = 0;
    for_each_summary([&](const RunSummary& run) {
      if (run.weight > 0) total += run.weight * weight_of(run.max, max_, temperature);
    });
    return reduce_block(total, Sum());
  }

  /// The logit of that rank; `floor` if fewer tokens reach it. It is no lower than the best of the
  /// run of that rank, which leaves few runs to look into.
  __device__ __forceinline__ float logit_of_rank(int rank, float floor) const {
    const float bound = select(rank, floor, 2, [&](const auto& count) {
      for_each_summary([&](const RunSummary& run) {
        if (run.max >= floor) count(run.max);
      });
    });
    return select(rank, floor, 4, [&](const auto& count) {
      for_each_from(fmaxf(floor, bound), [&](int, float logit) { count(logit); });
    });
  }

  /// Of equal logits the lower id wins.
  template <typename Map>
  __device__ __forceinline__ void list(int count, float floor, TokenList& list,
                                       const Map& map) const {
    int* listed = bins() + kRadixBins;
    if (thread_index() == 0) *listed = 0;
    const float last = logit_of_rank(count, floor);
    int size = 0;
    for_each_from(last, [&](int token, float logit) {
      if (logit == last) return;
      const int place = atomicAdd(listed, 1);
      list.tokens[place] = token;
      list.values[place] = map(logit);
      ++size;
    });
    size = reduce_block(size, Sum());
    for (int previous = -1; size < count; ++size) {
      int next = size_;
      for_each_from(last, [&](int token, float logit) {
        if (logit == last && token > previous) next = least(next, token);
      });
      previous = reduce_block(next, Least());
      if (previous == size_) break;
      if (thread_index() != 0) continue;
      list.tokens[size] = previous;
      list.values[size] = map(last);
    }
    if (thread_index() == 0) list.size = size;
  }

  __device__ __forceinline__ int draw(float temperature, float floor, const Delays& delays) const {
    const auto score_of = [&](int token, float logit) {
      return (static_cast<double>(logit) - max_) / temperature - log(delays.of(token));
    };
    int winner = best_;
    double record = score_of(best_, max_);
    float to_beat = static_cast<float>(record);
    const auto may_win = [&](float logit, float delay) {
      constexpr float kSlack = 0.01F;
      return !((logit - max_) / temperature - logf(delay) + kSlack < to_beat);
    };
    for_each_from(
        raised(floor, temperature),
        [&](int token, float logit) {
          if (!may_win(logit, delays.bound(token))) return;
          const double score = score_of(token, logit);
          if (score <= record) return;
          record = score;
          to_beat = static_cast<float>(score);
          winner = token;
        },
        [&](int run, float max) { return may_win(max, delays.bound_of_run(run)); });
    const double overall = reduce_block(record, Greatest());
    return reduce_block(record == overall ? winner : size_, Least());
  }

 private:
  __device__ __forceinline__ static int* bins() {
    return reinterpret_cast<int*>(shared_memory() + kReductionBytes);
  }

  /// The value of that rank among those that `list` gives, rounded down to its first bytes;
  /// `otherwise` if there are fewer.
  template <typename List>
  __device__ __forceinline__ static float select(int rank, float otherwise, int bytes,
                                                 const List& list) {
    uint32_t prefix = 0;
#pragma unroll 1
    for (int shift = 24; shift >= 32 - 8 * bytes; shift -= 8) {
      for (int bin = thread_index(); bin < kRadixBins; bin += thread_count()) bins()[bin] = 0;
      __syncthreads();
      list([&](float value) {
        const uint32_t bits = ordered(value) >> shift;
        if (bits >> 8 == prefix) atomicAdd(&bins()[bits & 0xff], 1);
      });
      __syncthreads();
      const int bin = bin_of_rank(rank);
      __syncthreads();
      if (bin < 0) return otherwise;
      prefix = prefix << 8 | bin;
    }
    prefix <<= 32 - 8 * bytes;
    return __uint_as_float(prefix >> 31 != 0 ? prefix & 0x7fffffffU : ~prefix);
  }

  /// Counts from the last bin, and leaves the rank within the one that it returns; -1 for none.
  __device__ __forceinline__ static int bin_of_rank(int& rank) {
    constexpr int kLaneBins = kRadixBins / kWarp;
    const int last = kRadixBins - 1 - lane_index() * kLaneBins;
    int own = 0;
#pragma unroll
    for (int i = 0; i < kLaneBins; ++i) own += bins()[last - i];
    int counted = own;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int before = __shfl_sync(kAllLanes, counted, greatest(lane_index() - distance, 0));
      if (lane_index() >= distance) counted += before;
    }
    const uint32_t reaching = __ballot_sync(kAllLanes, counted >= rank);
    if (reaching == 0) return -1;
    const int lane = __ffs(reaching) - 1;
    rank -= __shfl_sync(kAllLanes, counted - own, lane);
    int bin = kRadixBins - 1 - lane * kLaneBins;
    for (; bins()[bin] < rank; --bin) rank -= bins()[bin];
    return bin;
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each_summary(const Visit& visit) const {
    for (int run = thread_index(); run < runs_of(size_); run += thread_count()) {
      visit(runs_.summaries[run]);
    }
  }

  /// Each lane judges one run, and then each kRunLanes of them go through those that they passed.
  template <typename Visit, typename Judge>
  __device__ __forceinline__ void for_each_from(float floor, const Visit& visit,
                                                const Judge& matters) const {
#pragma unroll 1
    for (int first = warp_index() * kWarp; first < runs_of(size_); first += thread_count()) {
      const int own = first + lane_index();
      const float max = own < runs_of(size_) ? runs_.summaries[own].max : NAN;
      const int offset = lane_index() / kRunLanes * kRunLanes;
      uint32_t passed = __ballot_sync(kAllLanes, max >= floor && matters(own, max)) >> offset;
#pragma unroll 1
      for (passed &= (1 << kRunLanes) - 1; passed != 0; passed &= passed - 1) {
        const int run = first + offset + __ffs(passed) - 1;
        float share[kLaneTokens];
        runs_.load(run, share);
#pragma unroll
        for (int i = 0; i < kLaneTokens; ++i) {
          if (share[i] >= floor) visit(LogitRuns::lane_token(run, i), share[i]);
        }
      }
    }
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each_from(float floor, const Visit& visit) const {
    for_each_from(floor, visit, [](int, float) { return true; });
  }

  LogitRuns runs_;
  int size_;
  int best_ = 0;
  float max_ = -FLT_MAX;
};

}  // namespace tokenmill::cuda
