#include "backend/cuda/kernels/row_maps.h"

#include "backend/cuda/kernels/device.cuh"

namespace tokenmill::cuda {
namespace {

/// Where a run of the block's row starts.
__device__ __forceinline__ size_t start_of(const Runs& runs, size_t run) {
  return static_cast<size_t>(blockIdx.x) * runs.row_stride + run * runs.run_stride;
}

__global__ void map_values(__grid_constant__ Params<MapValuesArgs> args) {
  if (static_cast<int>(blockIdx.x) >= *args.rows) return;
  float* targets[kMapValuesAtOnce];
  float values[kMapValuesAtOnce];
  // All loads come before any store, so that they overlap.
#pragma unroll
  for (int i = 0; i < kMapValuesAtOnce; ++i) {
    const uint32_t index = (blockIdx.y * kMapValuesAtOnce + i) * blockDim.x + threadIdx.x;
    const uint32_t run = index / args.width;
    const uint32_t column = index % args.width;
    targets[i] = nullptr;
    values[i] = 0;
    if (static_cast<int>(run) >= args.runs) continue;
    targets[i] = args.output.first + start_of(args.output, run) + column;
    float& value = values[i];
    value =
        args.input.first[start_of(args.input, run) + (args.mode == MapMode::scale ? 0 : column)];
    if (args.mode == MapMode::clamp) {
      value = least(greatest(value, args.lowest), args.highest);
    } else if (args.mode != MapMode::assign) {
      value = args.mode == MapMode::add ? *targets[i] + args.factor * value : *targets[i] * value;
    }
  }
#pragma unroll
  for (int i = 0; i < kMapValuesAtOnce; ++i) {
    if (targets[i] != nullptr) *targets[i] = values[i];
  }
}

// A thread reads only the columns that it will write, which makes it safe in place.
__global__ void __launch_bounds__(kMaxThreads)
    map_normed(__grid_constant__ Params<MapNormedArgs> args) {
  if (static_cast<int>(blockIdx.x) >= *args.rows) return;
  const float* input = args.input.first + start_of(args.input, blockIdx.y);
  const auto average = [&](const auto& map) {
    float sum = 0;
#pragma unroll 4
    for (int i = thread_index(); i < args.width; i += thread_count()) sum += map(input[i]);
    return reduce_block(sum, Sum()) / static_cast<float>(args.width);
  };
  const float mean = args.bias == nullptr ? 0 : average([](float x) { return x; });
  const float inverse =
      1 / sqrtf(average([&](float x) { return (x - mean) * (x - mean); }) + args.epsilon);
  const size_t start = start_of(args.output, blockIdx.y);
  for (int i = thread_index(); i < args.width; i += thread_count()) {
    float value = (input[i] - mean) * inverse;
    if (args.weight != nullptr) value *= args.weight[blockIdx.y * args.weight_stride + i];
    if (args.bias != nullptr) value += args.bias[i];
    if (args.gates != nullptr) value *= args.gates[start + i] * sigmoid(args.gates[start + i]);
    float& target = args.output.first[start + i];
    target = args.mode == MapMode::add ? target + args.factor * value : value;
  }
}

}  // namespace

Kernel<MapValuesArgs> map_values_kernel() {
  return kernel_of<MapValuesArgs>(map_values);
}

Kernel<MapNormedArgs> map_normed_kernel() {
  return kernel_of<MapNormedArgs>(map_normed);
}

}  // namespace tokenmill::cuda
