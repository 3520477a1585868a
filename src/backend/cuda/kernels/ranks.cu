#include "backend/cuda/kernels/device.cuh"
#include "backend/cuda/kernels/ranks.h"

namespace tokenmill::cuda {
namespace {

__global__ void sum_parts(__grid_constant__ Params<SumPartsArgs> args) {
  const size_t row = blockIdx.x;
  const int column = static_cast<int>(blockIdx.y) * kRankThreads + thread_index();
  if (static_cast<int>(row) >= *args.rows || column >= args.width) return;
  const float* first = args.parts + row * args.row_stride + column;
  float sum = *first;
  for (int part = 1; part < args.count; ++part) sum += first[part * args.part_stride];
  args.target[row * args.target_stride + column] = sum;
}

}  // namespace

Kernel<SumPartsArgs> sum_parts_kernel() {
  return kernel_of<SumPartsArgs>(sum_parts);
}

}  // namespace tokenmill::cuda
