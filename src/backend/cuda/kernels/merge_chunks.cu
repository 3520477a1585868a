#include "backend/cuda/kernels/attention_tile.cuh"

namespace tokenmill::cuda {
namespace {

__global__ void __launch_bounds__(kWidestLatent, 1)
    merge_chunks(__grid_constant__ Params<AttendArgs> args) {
  constexpr int kAtOnce = 12;  // So that the loads overlap.
  const TileView tile(args);
  const int slot = static_cast<int>(blockIdx.z);
  const int dim = thread_index();
  if (slot >= tile.slots() || dim >= args.cache.head_dim) return;
  const int last = tile.last_seen(slot) / kChunkTokens;
  Softmax merged = tile.before_chunks(slot);
  float sum = 0;
#pragma unroll 1
  for (int first = tile.first_seen(slot) / kChunkTokens; first <= last; first += kAtOnce) {
    float sums[kAtOnce];
    float2 softmaxes[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float* partial = tile.partial(least(first + i, last), slot);
      sums[i] = partial[dim];
      softmaxes[i] = *reinterpret_cast<const float2*>(partial + args.cache.format.dims);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i > last) break;
      sum = merge(merged, {softmaxes[i].x, softmaxes[i].y}).mix(sum, sums[i]);
    }
  }
  const size_t index = tile.head(slot) * args.cache.head_dim + dim;
  args.output[index] = tile.gated(sum * tile.reciprocal(merged), index);
}

}  // namespace

Kernel<AttendArgs> merge_kernel() {
  return kernel_of<AttendArgs>(merge_chunks);
}

}  // namespace tokenmill::cuda
