#include "backend/cuda/kernels/by_head.h"

#include "backend/cuda/kernels/quads.cuh"

namespace tokenmill::cuda {
namespace {

__device__ __forceinline__ void list_head(const StageHeadsArgs& args, int row, int head) {
  const int rows = *args.rows;
  const int place = head * rows + row;
  args.sorted[place] = row * args.heads + head;
  if (row % args.tile_rows != 0) return;
  const int head_tiles = (rows + args.tile_rows - 1) / args.tile_rows;
  args.tiles[head * head_tiles + row / args.tile_rows] = {head, place,
                                                          least(args.tile_rows, rows - row)};
  if (row != 0) return;
  MatrixView part = args.matrix;
  const size_t first = static_cast<size_t>(head) * part.outputs;
  part.codes += first * part.row_bytes();
  part.groups += first * part.row_groups();
  part.scales += first;
  args.matrices[head] = part;
  if (head == 0) *args.tile_count = args.heads * head_tiles;
}

__global__ void stage_heads(__grid_constant__ Params<StageHeadsArgs> args) {
  const size_t row = blockIdx.x;
  const int head = static_cast<int>(blockIdx.y) * kStagedHeadsAtOnce + warp_index();
  if (static_cast<int>(row) >= *args.rows || head >= args.heads) return;
  const float* input =
      args.input.first + row * args.input.row_stride + head * args.input.run_stride;
  float largest = 0;
#pragma unroll 4
  for (int i = lane_index(); i < args.width; i += kWarp) largest = fmaxf(largest, fabsf(input[i]));
  const float scale = half_scale(reduce_lanes(largest, Greatest()));
  const float inverse = 1 / scale;
  const auto value = [&](int place) {
    if (place >= args.width) return 0.0F;
    return input[args.order == nullptr ? place : args.order[place]] * inverse;
  };
  const size_t staged_row = row * args.heads + head;
  auto* pairs = reinterpret_cast<uint32_t*>(args.staged + staged_row * args.matrix.inputs);
  for (int i = lane_index(); i < args.matrix.inputs / 2; i += kWarp) {
    pairs[i] = make_pair(value(2 * i), value(2 * i + 1));
  }
  if (lane_index() != 0) return;
  args.scales[staged_row] = scale;
  list_head(args, static_cast<int>(row), head);
}

}  // namespace

Kernel<StageHeadsArgs> stage_heads_kernel() {
  return kernel_of<StageHeadsArgs>(stage_heads);
}

}  // namespace tokenmill::cuda
