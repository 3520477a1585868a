#include "backend/cuda/kernels/routing.h"

#include "backend/cuda/kernels/device.cuh"

namespace tokenmill::cuda {
namespace {

/// The greatest of `count` entries that ranks under `limit`.
template <typename Entry>
__device__ __forceinline__ Ranked best_under(Ranked limit, int count, const Entry& entry) {
  Ranked best = 0;
  for (int i = lane_index(); i < count; i += kWarp) {
    const Ranked candidate = ranked(entry(i), i);
    if (candidate < limit) best = greatest(best, candidate);
  }
  return reduce_lanes(best, Greatest());
}

/// A bit for each of the groups whose best two ranks have the highest sum.
__device__ __forceinline__ uint64_t choose_groups(const ChooseArgs& args, const float* ranks) {
  __syncwarp();
  const int size = args.experts / args.groups;
  const auto sum_of = [&](int group) {
    float best = -INFINITY;
    float second = size == 1 ? 0 : -INFINITY;
    for (int i = group * size; group < args.groups && i < (group + 1) * size; ++i) {
      if (size > 1) second = greatest(second, least(best, ranks[i]));
      best = greatest(best, ranks[i]);
    }
    return best + second;
  };
  const float low = sum_of(lane_index());
  const float high = sum_of(lane_index() + kWarp);
  uint64_t chosen = 0;
  Ranked previous = ~Ranked{0};
  for (int place = 0; place < least(args.chosen_groups, args.groups); ++place) {
    previous = best_under(previous, args.groups, [&](int i) { return i < kWarp ? low : high; });
    chosen |= uint64_t{1} << index_of(previous);
  }
  return chosen;
}

__global__ void choose_experts(__grid_constant__ Params<ChooseArgs> args) {
  const size_t row = blockIdx.x;
  if (static_cast<int>(row) >= *args.rows) return;
  const auto score = [&](int i) {
    const float logit = args.logits[row * args.experts + i];
    return args.is_sigmoid != 0 ? sigmoid(logit) : logit * args.logit_scale;
  };
  auto* ranks = reinterpret_cast<float*>(shared_memory());
  float top = -FLT_MAX;
  for (int i = lane_index(); i < args.experts; i += kWarp) {
    const float own = score(i);
    const float rank = own + (args.selection_bias == nullptr ? 0 : args.selection_bias[i]);
    // Even a row of NaNs must choose experts that exist.
    ranks[i] = fminf(fmaxf(rank, -FLT_MAX), FLT_MAX);
    top = fmaxf(top, own);
  }
  const uint64_t groups = args.groups > 1 ? choose_groups(args, ranks) : 1;
  const int size = args.experts / args.groups;
  for (int i = lane_index(); args.groups > 1 && i < args.experts; i += kWarp) {
    if ((groups >> i / size & 1) == 0) ranks[i] = -INFINITY;
  }
  Ranked previous = ~Ranked{0};
  int own = args.experts;
  for (int place = 0; place < args.chosen; ++place) {
    previous = best_under(previous, args.experts, [&](int i) { return ranks[i]; });
    if (place == lane_index()) own = index_of(previous);
  }

  top = reduce_lanes(top, Greatest());
  const auto share = [&](int i) { return args.is_sigmoid != 0 ? score(i) : expf(score(i) - top); };
  const float weight = own < args.experts ? share(own) : 0;
  float total = 1;
  if (args.normalize != 0) {
    total = reduce_lanes(weight, Sum()) + 1e-20F;
  } else if (args.is_sigmoid == 0) {
    total = 0;
    for (int i = lane_index(); i < args.experts; i += kWarp) total += share(i);
    total = reduce_lanes(total, Sum());
  }
  int lower = 0;
  for (int place = 0; place < args.chosen; ++place) {
    lower += __shfl_sync(kAllLanes, own, place) < own ? 1 : 0;
  }
  if (own == args.experts) return;
  const int held = own - args.first_held;
  const float factor = args.weight_scale * (args.scales == nullptr ? 1 : args.scales[own]);
  args.choices[row * args.chosen + lower] = {held >= 0 && held < args.held ? held : -1,
                                             weight / total * factor};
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
