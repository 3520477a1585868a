#include "backend/cuda/kernels/recurrence.h"

#include "backend/cuda/kernels/quads.cuh"

namespace tokenmill::cuda {
namespace {

__device__ __forceinline__ float& stored(const StateView& view, int list, int index) {
  const uint32_t place = view.first_float + index;
  const size_t block = view.tables[list + place / view.block_floats];
  return view.blocks[block * view.block_floats + place % view.block_floats];
}

/// One input of one sequence: a channel, a strength or a decay.
class Input {
 public:
  __device__ __forceinline__ Input(const ConvolveArgs& args, int sequence, int index)
      : args_(args),
        view_(args.view),
        state_(view_.states[sequence]),
        first_(view_.batch[state_.first_row].position),
        index_(index),
        head_(index < view_.channels ? -1 : (index - view_.channels) % view_.matrices),
        is_strength_(index < view_.channels + view_.matrices) {}

  __device__ __forceinline__ void run(const PositionSpan& span) const {
    const size_t row = state_.first_convolved + span.first - state_.folded;
    float* result = view_.convolved + row * view_.convolved_stride + index_;
    for (int position = span.first; position < span.end; ++position) {
      *result = head_ < 0 ? convolved(position) : gate(position);
      result += view_.convolved_stride;
    }
    if (span.first != state_.folded) return;
    const int oldest = greatest(0, state_.fold_to + 1 - args_.conv_width);
    for (int position = oldest; position < first_ + state_.rows; ++position) {
      in_ring(state_.target, position) = at(position);
    }
  }

 private:
  __device__ __forceinline__ float& in_ring(int list, int position) const {
    const int slot = position % args_.ring_positions;
    return stored(view_, list, view_.matrix_floats + slot * view_.convolved_stride + index_);
  }

  __device__ __forceinline__ float at(int position) const {
    if (position < 0) return 0;
    if (position < first_) return in_ring(state_.source, position);
    const size_t row = state_.first_row + position - first_;
    if (head_ < 0) return args_.channels[row * view_.channels + index_];
    const bool has_own = is_strength_ && args_.strengths != nullptr;
    return (has_own ? args_.strengths : args_.decays)[row * view_.matrices + head_];
  }

  __device__ __forceinline__ float convolved(int position) const {
    const int taps = args_.conv_width;
    float sum = args_.bias == nullptr ? 0 : args_.bias[index_];
#pragma unroll 4
    for (int tap = 0; tap < taps; ++tap) {
      sum = fmaf(at(position + 1 - taps + tap), args_.taps[index_ * taps + tap], sum);
    }
    return view_.matrices == 0 ? sum : sum * sigmoid(sum);
  }

  __device__ __forceinline__ float gate(int position) const {
    if (is_strength_ && args_.strengths != nullptr) return sigmoid(at(position));
    const float step = at(position) + args_.decay_biases[head_];
    const float softplus = fmaxf(step, 0) + log1pf(expf(-fabsf(step)));
    return is_strength_ ? softplus : expf(args_.decay_rates[head_] * softplus);
  }

  const ConvolveArgs& args_;
  const StateView& view_;
  StateInfo state_;
  int first_;
  int index_;
  int head_;  ///< -1 for a channel.
  bool is_strength_;
};

__global__ void convolve(__grid_constant__ Params<ConvolveArgs> args) {
  const PositionSpan span = args.spans[blockIdx.x];
  const int index = static_cast<int>(blockIdx.y) * thread_count() + thread_index();
  if (span.first == span.end || index >= args.view.channels + 2 * args.view.matrices) return;
  Input(args, span.sequence, index).run(span);
}

static_assert(sizeof(Quad) == sizeof(float) * kStateStep);

/// A lane's share of a vector with an entry for each key. Entries past the end are zero.
template <int kLanes>
struct KeyShare {
  static constexpr int kSteps = kLaneKeys / kStateStep;

  __device__ __forceinline__ static int first_key(int step) {
    return (step * kLanes + lane_index() % kLanes) * kStateStep;
  }

  __device__ __forceinline__ float& operator[](int i) {
    return steps[i / kStateStep][i % kStateStep];
  }

  __device__ __forceinline__ void load(const float* source, int keys) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      steps[step] = load_quad(source, first_key(step), keys);
  }

  /// Over all lanes' shares.
  __device__ __forceinline__ float dot(KeyShare& other) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kLaneKeys; ++i) sum = fmaf((*this)[i], other[i], sum);
    return reduce_lanes<kLanes>(sum, Sum());
  }

  Quad steps[kSteps] = {};
};

template <bool kIsDeltaRule, int kLanes>
__global__ void __launch_bounds__(kRecurrenceThreads)
    recur(__grid_constant__ Params<RecurArgs> args) {
  using Share = KeyShare<kLanes>;
  const StateView& view = args.view;
  const StateInfo state = view.states[blockIdx.x];
  if (state.rows == 0) return;
  const int first = view.batch[state.first_row].position;
  const int lines = view.matrices * args.value_dim;
  const int number = (static_cast<int>(blockIdx.y) * thread_count() + thread_index()) / kLanes;
  // Lanes past the last line go through the motions, since a shuffle needs the whole warp.
  const bool is_real = number < lines;
  const int line = least(number, lines - 1);
  const int head = line / args.value_dim;
  const int key_head =
      args.tiled_heads != 0 ? head % args.key_heads : head / (view.matrices / args.key_heads);

  const int line_floats = (args.key_dim + kStateStep - 1) / kStateStep * kStateStep;
  Share entries;
  const auto for_each_step = [&](int list, const auto& visit) {
#pragma unroll
    for (int step = 0; step < Share::kSteps; ++step) {
      if (!is_real || Share::first_key(step) >= args.key_dim) break;
      visit(entries.steps[step], &stored(view, list, line * line_floats + Share::first_key(step)));
    }
  };
  if (first > 0) {
    for_each_step(state.source,
                  [](Quad& own, float* kept) { own = load_quad(kept, 0, kStateStep); });
  }

  const float* inputs =
      view.convolved + static_cast<size_t>(state.first_convolved) * view.convolved_stride;
  for (int position = state.folded;; ++position, inputs += view.convolved_stride) {
    if (position == state.fold_to) {
      for_each_step(state.target,
                    [](Quad& own, float* kept) { store_quad(kept, 0, kStateStep, own); });
    }
    if (position == first + state.rows) break;
    Share key;
    Share query;
    key.load(inputs + args.first_key + key_head * args.key_dim, args.key_dim);
    query.load(inputs + args.first_query + key_head * args.key_dim, args.key_dim);
    const float value = inputs[args.first_value + line];
    const float strength = inputs[view.channels + head];
    const float decay = inputs[view.channels + view.matrices + head];
    float change = value * strength;
    if constexpr (kIsDeltaRule) {
      const float shrink = 1 / sqrtf(key.dot(key) + 1e-6F);
      change = (value - decay * entries.dot(key) * shrink) * strength * shrink;
    }
#pragma unroll
    for (int i = 0; i < kLaneKeys; ++i) entries[i] = fmaf(key[i], change, decay * entries[i]);
    if (position < first) continue;
    float answer = entries.dot(query);
    if constexpr (kIsDeltaRule) {
      answer /= sqrtf((query.dot(query) + 1e-6F) * static_cast<float>(args.key_dim));
    } else {
      answer = fmaf(args.skips[head], value, answer);
    }
    const size_t row = state.first_row + position - first;
    if (is_real && lane_index() % kLanes == 0) args.output[row * lines + line] = answer;
  }
}

template <int kLanes>
Kernel<RecurArgs> recur_kernel_for(bool is_delta_rule) {
  return kernel_of<RecurArgs>(is_delta_rule ? recur<true, kLanes> : recur<false, kLanes>);
}

}  // namespace

Kernel<ConvolveArgs> convolve_kernel() {
  return kernel_of<ConvolveArgs>(convolve);
}

Kernel<RecurArgs> recur_kernel(bool is_delta_rule, int key_dim) {
  return line_lanes(key_dim) == kWarp ? recur_kernel_for<kWarp>(is_delta_rule)
                                      : recur_kernel_for<line_lanes(1)>(is_delta_rule);
}

}  // namespace tokenmill::cuda
