#include "backend/cuda/kernels/routing.h"

#include "backend/cuda/kernels/device.cuh"

namespace tokenmill::cuda {
namespace {

__global__ void choose_experts(__grid_constant__ Params<ChooseArgs> args) {
  const size_t row = blockIdx.x;
  if (static_cast<int>(row) >= *args.rows) return;
  // Even a row of NaNs must choose experts that exist.
  const auto logit = [&](int i) { return fmaxf(args.logits[row * args.experts + i], -FLT_MAX); };
  Ranked previous = ~Ranked{0};
  int own = args.experts;
  float top = 0;
  for (int place = 0; place < args.chosen; ++place) {
    Ranked best = 0;
    for (int i = lane_index(); i < args.experts; i += kWarp) {
      const Ranked candidate = ranked(logit(i), i);
      if (candidate < previous) best = greatest(best, candidate);
    }
    previous = reduce_lanes(best, Greatest());
    if (place == 0) top = logit(index_of(previous));
    if (place == lane_index()) own = index_of(previous);
  }

  const float weight = own < args.experts ? expf(logit(own) - top) : 0;
  float total = weight;
  if (args.normalize == 0) {
    total = 0;
    for (int i = lane_index(); i < args.experts; i += kWarp) total += expf(logit(i) - top);
  }
  total = reduce_lanes(total, Sum());
  int lower = 0;
  for (int place = 0; place < args.chosen; ++place) {
    lower += __shfl_sync(kAllLanes, own, place) < own ? 1 : 0;
  }
  if (own == args.experts) return;
  const int held = own - args.first_held;
  args.choices[row * args.chosen + lower] = {held >= 0 && held < args.held ? held : -1,
                                             weight / total};
}

// The order within an expert is left to chance, since no row's result depends on it.
__global__ void sort_choices(__grid_constant__ Params<SortChoicesArgs> args) {
  auto* counts = reinterpret_cast<int*>(shared_memory());
  int* next = counts + args.held;
  for (int expert = thread_index(); expert < args.held; expert += thread_count())
    counts[expert] = 0;
  __syncthreads();
  for (int i = thread_index(); i < *args.count; i += thread_count()) {
    if (args.choices[i].expert >= 0) atomicAdd(&counts[args.choices[i].expert], 1);
  }
  __syncthreads();
  for (int expert = thread_index(); expert < args.held; expert += thread_count()) {
    int first = 0;
    int tile = 0;
    for (int earlier = 0; earlier < expert; ++earlier) {
      first += counts[earlier];
      tile += (counts[earlier] + args.tile_rows - 1) / args.tile_rows;
    }
    next[expert] = first;
    for (int done = 0; done < counts[expert]; done += args.tile_rows) {
      args.tiles[tile++] = {expert, first + done, least(args.tile_rows, counts[expert] - done)};
    }
    if (expert == args.held - 1) *args.tile_count = tile;
  }
  __syncthreads();
  for (int i = thread_index(); i < *args.count; i += thread_count()) {
    if (args.choices[i].expert >= 0) args.sorted[atomicAdd(&next[args.choices[i].expert], 1)] = i;
  }
}

__global__ void combine_experts(__grid_constant__ Params<CombineArgs> args) {
  const size_t row = blockIdx.x;
  const int column = static_cast<int>(blockIdx.y) * thread_count() + thread_index();
  if (static_cast<int>(row) >= *args.rows || column >= args.width) return;
  float sum = 0;
  for (size_t i = row * args.chosen; i < (row + 1) * args.chosen; ++i) {
    const ExpertChoice choice = args.choices[i];
    if (choice.expert >= 0) sum += choice.weight * args.results[i * args.result_stride + column];
  }
  args.output[row * args.width + column] = sum;
}

}  // namespace

Kernel<ChooseArgs> choose_kernel() {
  return kernel_of<ChooseArgs>(choose_experts);
}

Kernel<SortChoicesArgs> sort_choices_kernel() {
  return kernel_of<SortChoicesArgs>(sort_choices);
}

Kernel<CombineArgs> combine_kernel() {
  return kernel_of<CombineArgs>(combine_experts);
}

}  // namespace tokenmill::cuda
