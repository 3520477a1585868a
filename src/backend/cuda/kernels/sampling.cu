#include "backend/cuda/kernels/sampling.h"

#include "backend/cuda/kernels/device.cuh"

// The same race as on the host (engine/sampler.h), with the same delays (engine/draw_noise.h).
namespace tokenmill::cuda {
namespace {

class Delays {
 public:
  __device__ explicit Delays(uint64_t key) : key_(key) {}

  __device__ __forceinline__ double of(int token) const {
    const uint64_t bits = mix(key_, token / kRun);
    const double shortest = exponential(bits) / kRun;
    const auto offset = static_cast<uint64_t>(token % kRun);
    return offset == bits % kRun ? shortest : shortest + exponential(mix(bits, offset));
  }

  /// A little under the delay, without double precision.
  __device__ __forceinline__ float bound(int token) const {
    const uint64_t bits = mix(key_, token / kRun);
    const auto offset = static_cast<uint64_t>(token % kRun);
    const auto uniform = [](uint64_t of) {
      return static_cast<float>(static_cast<uint32_t>(of >> 40)) * 0x1p-24F;
    };
    return uniform(bits) / kRun + (offset == bits % kRun ? 0 : uniform(mix(bits, offset)));
  }

 private:
  static constexpr int kRun = 64;

  __device__ __forceinline__ static uint64_t mix(uint64_t state, uint64_t value) {
    uint64_t bits = state + (value + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  __device__ __forceinline__ static double exponential(uint64_t bits) {
    return -log1p(-(static_cast<double>(bits >> 12) + 0.5) * 0x1p-52);
  }

  uint64_t key_;
};

/// Answers questions about a row, which all of a block's threads ask together. A NaN is passed
/// over.
class LogitRow {
 public:
  __device__ __forceinline__ LogitRow(const float* logits, int size)
      : logits_(logits), size_(size) {
    Ranked best = ranked(-INFINITY, 0);
    for_each_from(-FLT_MAX,
                  [&](int token, float logit) { best = greatest(best, ranked(logit, token)); });
    best_ = index_of(reduce_block(best, Greatest()));
    max_ = fmaxf((*this)[best_], -FLT_MAX);
  }

  __device__ __forceinline__ float operator[](int token) const {
    const float logit = logits_[token];
    return logit > FLT_MAX ? FLT_MAX : logit < -FLT_MAX ? -FLT_MAX : logit;
  }

  __device__ __forceinline__ int best() const { return best_; }
  __device__ __forceinline__ float max() const { return max_; }

  __device__ __forceinline__ int count_above(float bound) const {
    int count = 0;
    for_each_from(-FLT_MAX, [&](int, float logit) { count += logit <= bound ? 0 : 1; });
    return reduce_block(count, Sum());
  }

  /// Leaves out the tokens that together weigh less than a rounding error.
  __device__ __forceinline__ float raised(float floor, float temperature) const {
    return fmaxf(fmaxf(floor, max_ - fminf(31 * temperature, FLT_MAX / 2)), -FLT_MAX);
  }

  __device__ __forceinline__ float weigh(float temperature, float floor) const {
    const float scale = kLog2E / temperature;
    float total = 0;
    for_each_from(raised(floor, temperature),
                  [&](int, float logit) { total += quick_exp2((logit - max_) * scale); });
    return reduce_block(total, Sum());
  }

  /// The logit of that rank, a byte at a time; `floor` if fewer tokens reach it.
  __device__ __forceinline__ float logit_of_rank(int rank, float floor) const {
    uint32_t prefix = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
      for (int bin = thread_index(); bin < kRadixBins; bin += thread_count()) bins()[bin] = 0;
      __syncthreads();
      for_each_from(floor, [&](int, float logit) {
        const uint32_t bits = ordered(logit) >> shift;
        if (bits >> 8 == prefix) atomicAdd(&bins()[bits & 0xff], 1);
      });
      __syncthreads();
      int bin = kRadixBins - 1;
      for (; bin >= 0 && bins()[bin] < rank; --bin) rank -= bins()[bin];
      __syncthreads();
      if (bin < 0) return floor;
      prefix = prefix << 8 | bin;
    }
    return __uint_as_float(prefix >> 31 != 0 ? prefix & 0x7fffffffU : ~prefix);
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
    for_each_from(raised(floor, temperature), [&](int token, float logit) {
      constexpr float kSlack = 0.01F;
      if ((logit - max_) / temperature - logf(delays.bound(token)) + kSlack < to_beat) return;
      const double score = score_of(token, logit);
      if (score <= record) return;
      record = score;
      to_beat = static_cast<float>(score);
      winner = token;
    });
    const double overall = reduce_block(record, Greatest());
    return reduce_block(record == overall ? winner : size_, Least());
  }

 private:
  __device__ __forceinline__ static int* bins() {
    return reinterpret_cast<int*>(shared_memory() + kReductionBytes);
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each_from(float floor, const Visit& visit) const {
    constexpr int kAtOnce = 4;  // So that the loads overlap.
    for (int first = thread_index(); first < size_; first += kAtOnce * thread_count()) {
      float logits[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int token = first + i * thread_count();
        logits[i] = token < size_ ? (*this)[token] : NAN;
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (logits[i] >= floor) visit(first + i * thread_count(), logits[i]);
      }
    }
  }

  const float* logits_;
  int size_;
  int best_ = 0;
  float max_ = 0;
};

__device__ __forceinline__ const float* edited_row(const SampleArgs& args, const Draw& draw,
                                                   const float* logits) {
  if (draw.edits == 0 && draw.mask < 0) return logits;
  float* edited = args.edited + blockIdx.x * args.vocab_size;
  for (int token = thread_index(); token < args.vocab_size; token += thread_count()) {
    const bool allowed =
        draw.mask < 0 || (args.masks[draw.mask + token / 32] >> token % 32 & 1) != 0;
    edited[token] = allowed ? logits[token] : NAN;
  }
  __syncthreads();
  for (int i = thread_index(); i < draw.edits; i += thread_count()) {
    const LogitEdit edit = args.edits[draw.first_edit + i];
    const float logit = edited[edit.token] + edit.bias;
    edited[edit.token] = (logit > 0 ? logit / edit.repetition : logit * edit.repetition) -
                         edit.frequency - edit.presence;
  }
  __syncthreads();
  return edited;
}

__device__ __forceinline__ int choose_token(const LogitRow& row, const Draw& draw) {
  const float temperature = draw.temperature;
  if (temperature == 0) return row.best();
  float floor = row.raised(row.max() - draw.reach, temperature);
  if (draw.top_k > 0) floor = row.logit_of_rank(draw.top_k, floor);
  const float nucleus = draw.top_p >= 1 ? 0 : draw.top_p * row.weigh(temperature, floor);
  while (true) {
    const int token = row.draw(temperature, floor, Delays(draw.noise_key));
    if (draw.top_p >= 1 || !(row[token] < row.max())) return token;
    floor = nextafterf(row[token], INFINITY);
    if (row.weigh(temperature, floor) < nucleus) return token;
  }
}

__device__ __forceinline__ void score_token(const LogitRow& row, int token, int alternatives,
                                            Drawn& result) {
  const float log_total = logf(row.weigh(1, -FLT_MAX));
  const auto logprob_of = [&](float logit) { return logit - row.max() - log_total; };
  const int above = row.count_above(row[token]);
  if (thread_index() == 0) {
    result.logprob = logprob_of(row[token]);
    result.rank = 1 + above;
  }
  if (alternatives > 0) row.list(alternatives, -FLT_MAX, result.top, logprob_of);
}

__global__ void __launch_bounds__(kMaxSamplingThreads, 1)
    sample(__grid_constant__ Params<SampleArgs> args) {
  const Draw& draw = args.draws[blockIdx.x];
  Drawn& result = args.results[blockIdx.x];
  const int size = static_cast<int>(args.vocab_size);
  const float* logits = args.logits + blockIdx.x * args.vocab_size;
  int token = draw.given;
  if (token < 0) {
    const LogitRow row(edited_row(args, draw, logits), size);
    if (draw.favourites > 0) {
      const float floor = row.raised(row.max() - kFavouritesReach, 1);
      const float total = row.weigh(1, floor);
      row.list(draw.favourites, floor, result.favourites,
               [&](float logit) { return expf(logit - row.max()) / total; });
    }
    token = choose_token(row, draw);
  }
  if (thread_index() == 0) result.token = token;
  if (draw.logprobs >= 0) score_token(LogitRow(logits, size), token, draw.logprobs, result);
}

}  // namespace

Kernel<SampleArgs> sample_kernel() {
  return kernel_of<SampleArgs>(sample);
}

}  // namespace tokenmill::cuda
