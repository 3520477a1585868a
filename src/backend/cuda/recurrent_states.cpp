#include "backend/cuda/recurrent_states.h"

#include "backend/state_ring.h"
#include "base/arithmetic.h"

namespace tokenmill::cuda {
namespace {

int input_count(const RecurrentShape& shape) {
  return shape.channels() + 2 * shape.value_heads;
}

}  // namespace

RecurrentStates::RecurrentStates(const RecurrentShape& shape, char* blocks, size_t block_bytes,
                                 int rows, const Gpu& gpu, CommandQueue& queue)
    : shape_(shape),
      blocks_(reinterpret_cast<float*>(blocks)),
      block_floats_(block_bytes / sizeof(float)),
      queue_(queue),
      convolved_(gpu.allocate<float>(scratch_bytes(shape, rows) / sizeof(float))),
      upload_(gpu, queue) {}

size_t RecurrentStates::layer_bytes(const RecurrentShape& shape) {
  return sizeof(float) * (shape.value_heads * shape.key_dim * shape.value_dim +
                          ring_positions(shape) * input_count(shape));
}

size_t RecurrentStates::scratch_bytes(const RecurrentShape& shape, int rows) {
  return sizeof(float) * rows * (1 + kMaxUnfoldedRows) * input_count(shape);
}

void RecurrentStates::plan(const Batch& batch) {
  const int padded = padded_rows(static_cast<int>(batch.sequences.size()));
  upload_.begin(Upload::bytes_for<StateInfo>(padded));
  const Upload::Array<StateInfo> states = upload_.add<StateInfo>(padded);
  int convolved = 0;
  auto next = states.host.begin();
  for (const auto& [first_row, rows, first_block, state] : batch.sequences) {
    *next++ = {first_row, rows, state.source, state.target, state.folded, state.fold_to, convolved};
    convolved += batch.positions[first_row] + rows - state.folded;
  }
  upload_.send();
  states_ = states.device;
}

void RecurrentStates::advance(const DeviceBatch& batch, int layer, DeltaArgs args) {
  if (planned_step_ != batch.number) plan(*batch.host);
  planned_step_ = batch.number;
  args.blocks = blocks_;
  args.batch = batch.rows;
  args.states = states_;
  args.tables = batch.tables;
  args.convolved = convolved_.get();
  args.block_floats = static_cast<int32_t>(block_floats_);
  args.first_float = static_cast<int32_t>(layer * layer_bytes(shape_) / sizeof(float));
  args.key_heads = shape_.key_heads;
  args.value_heads = shape_.value_heads;
  args.key_dim = shape_.key_dim;
  args.value_dim = shape_.value_dim;
  args.conv_width = shape_.conv_width;
  args.ring_positions = ring_positions(shape_);
  args.tiled_heads = shape_.tiled_heads ? 1 : 0;
  const int sequences = padded_rows(static_cast<int>(batch.host->sequences.size()));
  constexpr int kThreads = 4 * kWarp;
  queue_.launch(convolve_kernel(),
                {sequences, ceil_div(input_count(shape_), kThreads), 1, kThreads}, args);
  queue_.launch(recurrence_kernel(),
                {sequences, shape_.value_heads, 1, round_up(shape_.value_dim, kWarp),
                 recurrence_shared_bytes(shape_.key_dim, shape_.value_dim)},
                args);
}

}  // namespace tokenmill::cuda
