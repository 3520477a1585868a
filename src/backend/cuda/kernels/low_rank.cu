#include "backend/cuda/kernels/low_rank.h"

#include "backend/cuda/kernels/quads.cuh"

// A row's sums are made in the same order wherever it lies in a tile.
namespace tokenmill::cuda {
namespace {

constexpr int kHalfPanel = kFactorPanelRows / 2;

/// For each of a tile's rows, and each of half a panel's.
using TileSums = float[kAdaptedRows][kHalfPanel];

__device__ __forceinline__ float* shrunk_row(const LowRankArgs& args, size_t row) {
  return args.shrunk + (row * kMaxFinishedOutputs + blockIdx.z) * kMaxFactorRank;
}

/// Adds half a panel's weights for one column, times each row's value in that column.
template <typename Value>
__device__ __forceinline__ void add_column(TileSums& sums, const uint4& weights, int rows,
                                           const Value& value_of) {
#pragma unroll
  for (int row = 0; row < kAdaptedRows; ++row) {
    const float value = row < rows ? value_of(row) : 0;
#pragma unroll
    for (int i = 0; i < kHalfPanel; ++i) {
      sums[row][i] = fmaf(first_of(word_of(weights, i / 2) >> i % 2 * 16), value, sums[row][i]);
    }
  }
}

__global__ void __launch_bounds__(kShrinkThreads, 1)
    shrink(__grid_constant__ Params<LowRankArgs> args) {
  const AdapterTile tile = args.tiles[blockIdx.x];
  if (tile.rows == 0) return;
  const Factors term = tile.terms[args.terms[blockIdx.z]];
  const int first_rank = static_cast<int>(blockIdx.y) * kFactorPanelRows;
  if (first_rank >= term.rank) return;
  const uint16_t* panel = term.a + static_cast<size_t>(first_rank) * term.inputs;
  // In the end, a thread stores one value of one row.
  const int own_row = thread_index() / kFactorPanelRows;
  const int own_rank = thread_index() % kFactorPanelRows;
  float total = 0;
  if (args.input == nullptr) {
    if (own_row >= tile.rows) return;
    const size_t token = args.batch[tile.first_row + own_row].token;
    total = first_of(panel[token * kFactorPanelRows + own_rank]);
  } else {
    const float* input = args.input + tile.first_row * args.width;
    TileSums sums = {};
#pragma unroll 4
    for (int i = thread_index(); i < 2 * args.width; i += kShrinkThreads) {
      add_column(sums, reinterpret_cast<const uint4*>(panel)[i], tile.rows,
                 [&](int row) { return input[row * args.width + i / 2]; });
    }
    constexpr int kTileValues = kAdaptedRows * kFactorPanelRows;
    auto* by_warp = reinterpret_cast<float*>(shared_memory());
    float* own_half = by_warp + warp_index() * kTileValues + lane_index() % 2 * kHalfPanel;
#pragma unroll
    for (int i = 0; i < kAdaptedRows * kHalfPanel; ++i) {
      if (i / kHalfPanel >= tile.rows) break;
      float sum = sums[i / kHalfPanel][i % kHalfPanel];
#pragma unroll
      for (int distance = 2; distance < kWarp; distance *= 2) {
        sum += __shfl_xor_sync(kAllLanes, sum, distance);
      }
      if (lane_index() < 2) own_half[i / kHalfPanel * kFactorPanelRows + i % kHalfPanel] = sum;
    }
    __syncthreads();
    if (own_row >= tile.rows) return;
    for (int warp = 0; warp < kShrinkThreads / kWarp; ++warp) {
      total += by_warp[warp * kTileValues + thread_index()];
    }
  }
  shrunk_row(args, tile.first_row + own_row)[first_rank + own_rank] = total;
}

__global__ void __launch_bounds__(kExpandThreads)
    expand(__grid_constant__ Params<LowRankArgs> args) {
  const AdapterTile tile = args.tiles[blockIdx.x];
  if (tile.rows == 0) return;
  const Factors term = tile.terms[args.terms[blockIdx.z]];
  const int half = static_cast<int>(blockIdx.y) * kExpandThreads + thread_index();
  if (term.rank == 0 || half * kHalfPanel >= term.outputs) return;
  const uint4* weights =
      reinterpret_cast<const uint4*>(term.b) + (half / 2 * 2 * term.rank + half % 2);
  TileSums sums = {};
#pragma unroll 4
  for (int i = 0; i < term.rank; ++i) {
    add_column(sums, weights[2 * i], tile.rows,
               [&](int row) { return shrunk_row(args, tile.first_row + row)[i]; });
  }
#pragma unroll
  for (int row = 0; row < kAdaptedRows; ++row) {
    if (row >= tile.rows) break;
    float* output =
        args.outputs[blockIdx.z] + static_cast<size_t>(tile.first_row + row) * term.outputs;
#pragma unroll
    for (int part = 0; part < kHalfPanel; part += 4) {
      Quad values = load_quad(output, half * kHalfPanel + part, term.outputs);
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] = fmaf(sums[row][part + i], term.scale, values[i]);
      store_quad(output, half * kHalfPanel + part, term.outputs, values);
    }
  }
}

}  // namespace

Kernel<LowRankArgs> shrink_kernel() {
  return kernel_of<LowRankArgs>(shrink);
}

Kernel<LowRankArgs> expand_kernel() {
  return kernel_of<LowRankArgs>(expand);
}

}  // namespace tokenmill::cuda
