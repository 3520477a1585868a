#include "backend/cuda/kernels/delta_rule.h"

#include "backend/cuda/kernels/device.cuh"

namespace tokenmill::cuda {
namespace {

__device__ __forceinline__ float& stored(const DeltaArgs& args, int list, int index) {
  index += args.first_float;
  const size_t block = args.tables[list + index / args.block_floats];
  return args.blocks[block * args.block_floats + index % args.block_floats];
}

__global__ void convolve(__grid_constant__ Params<DeltaArgs> args) {
  const StateInfo state = args.states[blockIdx.x];
  const int width = args.input_count();
  const int own = static_cast<int>(blockIdx.y) * thread_count() + thread_index();
  if (state.rows == 0 || own >= width) return;
  const int first = args.batch[state.first_row].position;
  const int end = first + state.rows;
  const int channels = args.channel_count();
  const int heads = args.value_heads;
  const auto in_ring = [&](int list, int position) -> float& {
    const int matrices = heads * args.key_dim * args.value_dim;
    return stored(args, list, matrices + position % args.ring_positions * width + own);
  };
  const auto input = [&](int position) {
    if (position < 0) return 0.0F;
    if (position < first) return in_ring(state.source, position);
    const size_t row = state.first_row + position - first;
    if (own < channels) return args.channels[row * channels + own];
    const float* per_head = own < channels + heads ? args.strengths : args.decays;
    return per_head[row * heads + (own - channels) % heads];
  };

  float* result = args.convolved + static_cast<size_t>(state.first_convolved) * width + own;
  for (int position = state.folded; position < end; ++position, result += width) {
    if (own >= channels) {
      *result = input(position);
      continue;
    }
    float sum = 0;
    for (int tap = 0; tap < args.conv_width; ++tap) {
      sum = fmaf(input(position + 1 - args.conv_width + tap),
                 args.convolution[own * args.conv_width + tap], sum);
    }
    *result = sum * sigmoid(sum);
  }
  for (int position = greatest(0, state.fold_to + 1 - args.conv_width); position < end;
       ++position) {
    in_ring(state.target, position) = input(position);
  }
}

/// One value head of one sequence, with its matrix in shared memory.
class Recurrence {
 public:
  __device__ __forceinline__ explicit Recurrence(const DeltaArgs& args)
      : args_(args),
        head_(static_cast<int>(blockIdx.y)),
        rows_(thread_index() < args.value_dim ? args.key_dim : 0),
        query_(reinterpret_cast<float*>(shared_memory() + kReductionBytes)),
        key_(query_ + args.key_dim),
        column_(key_ + args.key_dim + thread_index()) {}

  __device__ __forceinline__ void run() {
    const StateInfo state = args_.states[blockIdx.x];
    if (state.rows == 0) return;
    const int first = args_.batch[state.first_row].position;
    const int width = args_.value_dim;
    const int start = head_ * args_.key_dim * width + thread_index();
#pragma unroll 8
    for (int i = 0; i < rows_; ++i) {
      column_[i * width] = first == 0 ? 0 : stored(args_, state.source, start + i * width);
    }
    const float* inputs =
        args_.convolved + static_cast<size_t>(state.first_convolved) * args_.input_count();
    for (int position = state.folded;; ++position, inputs += args_.input_count()) {
      for (int i = 0; i < rows_ && position == state.fold_to; ++i) {
        stored(args_, state.target, start + i * width) = column_[i * width];
      }
      if (position == first + state.rows) break;
      load_directions(inputs);
      const float answer = update(inputs);
      if (position >= first) store(answer, state.first_row + position - first);
    }
  }

 private:
  __device__ __forceinline__ void load_directions(const float* inputs) {
    const int dim = args_.key_dim;
    const int key_head = args_.tiled_heads != 0 ? head_ % args_.key_heads
                                                : head_ / (args_.value_heads / args_.key_heads);
    const float* query = inputs + key_head * dim;
    const float* key = query + args_.key_heads * dim;
    const auto length = [&](const float* values, float stretch) {
      float squares = 0;
      for (int i = thread_index(); i < dim; i += thread_count()) squares += values[i] * values[i];
      return sqrtf((reduce_block(squares, Sum()) + 1e-6F) * stretch);
    };
    const float query_length = length(query, static_cast<float>(dim));
    const float key_length = length(key, 1);
    for (int i = thread_index(); i < dim; i += thread_count()) {
      query_[i] = query[i] / query_length;
      key_[i] = key[i] / key_length;
    }
    __syncthreads();
  }

  __device__ __forceinline__ float update(const float* inputs) {
    if (rows_ == 0) return 0;
    const int width = args_.value_dim;
    const float* strengths = inputs + args_.channel_count();
    const float step = strengths[args_.value_heads + head_] + args_.decay_biases[head_];
    const float softplus = fmaxf(step, 0) + log1pf(expf(-fabsf(step)));
    const float decay = expf(args_.decay_rates[head_] * softplus);
    const float value = inputs[2 * args_.key_heads * rows_ + head_ * width + thread_index()];
    float recalled = 0;
    for (int i = 0; i < rows_; ++i) recalled = fmaf(column_[i * width], key_[i], recalled);
    const float change = (value - decay * recalled) * sigmoid(strengths[head_]);
    float answer = 0;
    for (int i = 0; i < rows_; ++i) {
      const float entry = fmaf(key_[i], change, decay * column_[i * width]);
      column_[i * width] = entry;
      answer = fmaf(entry, query_[i], answer);
    }
    return answer;
  }

  __device__ __forceinline__ void store(float answer, size_t row) const {
    const float mean = reduce_block(answer * answer, Sum()) / static_cast<float>(args_.value_dim);
    if (rows_ == 0) return;
    const size_t index = (row * args_.value_heads + head_) * args_.value_dim + thread_index();
    const float gate = args_.gates[index];
    args_.output[index] =
        answer / sqrtf(mean + args_.epsilon) * args_.norm[thread_index()] * (gate * sigmoid(gate));
  }

  const DeltaArgs& args_;
  int head_;
  int rows_;  ///< Of this thread's column; 0 if it has none.
  float* query_;
  float* key_;
  float* column_;
};

__global__ void __launch_bounds__(kMaxThreads) recur(__grid_constant__ Params<DeltaArgs> args) {
  Recurrence(args).run();
}

}  // namespace

Kernel<DeltaArgs> convolve_kernel() {
  return kernel_of<DeltaArgs>(convolve);
}

Kernel<DeltaArgs> recurrence_kernel() {
  return kernel_of<DeltaArgs>(recur);
}

}  // namespace tokenmill::cuda
