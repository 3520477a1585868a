#include "backend/cuda/recurrent_states.h"

#include <algorithm>

#include "backend/cuda/refusals.h"
#include "backend/cuda/row_maps.h"
#include "backend/state_ring.h"
#include "base/arithmetic.h"

namespace tokenmill::cuda {
namespace {

constexpr int kLeastSpanRows = 16;

int matrix_count(const RecurrentShape& shape) {
  return shape.kind == RecurrentShape::Kind::convolution ? 0 : shape.value_heads;
}

int matrix_floats(const RecurrentShape& shape) {
  return shape.values() * round_up(shape.key_dim, kStateStep);
}

/// A plain convolution's rows are its output's, which has no padding.
int input_stride(const RecurrentShape& shape) {
  const int matrices = matrix_count(shape);
  return matrices == 0 ? shape.channels() : round_up(shape.channels() + 2 * matrices, kStateStep);
}

}  // namespace

RecurrentStates::RecurrentStates(Context& context, const RecurrentShape& shape, char* blocks,
                                 size_t block_bytes, int rows)
    : context_(context),
      shape_(shape),
      blocks_(reinterpret_cast<float*>(blocks)),
      block_floats_(block_bytes / sizeof(float)),
      convolved_(context.gpu.allocate<float>(scratch_bytes(shape, rows) / sizeof(float))),
      upload_(context.gpu, context.queue) {}

void RecurrentStates::require(const RecurrentShape& shape) {
  require_op(shape.key_dim <= kMaxStateKeys, "recurrent state for keys wider than 512",
             shape.key_dim);
}

size_t RecurrentStates::layer_bytes(const RecurrentShape& shape) {
  return sizeof(float) * (matrix_floats(shape) + ring_positions(shape) * input_stride(shape));
}

size_t RecurrentStates::scratch_bytes(const RecurrentShape& shape, int rows) {
  if (matrix_count(shape) == 0) return 0;
  return sizeof(float) * rows * (1 + kMaxUnfoldedRows) * input_stride(shape);
}

void RecurrentStates::delta_rule(const DeltaRule& layer, BufferId output) {
  const Buffers& buffers = context_.buffers;
  context_.queue.begin_op("delta rule");
  ConvolveArgs args = convolution_of({layer.cache, layer.layer, layer.channels, layer.convolution});
  args.strengths = buffers.address(layer.strengths);
  args.decays = buffers.address(layer.decays);
  args.decay_rates = buffers.values(layer.decay_rates);
  args.decay_biases = buffers.values(layer.decay_biases);
  queue_convolution(args);
  queue_recurrence(args.view, nullptr, output);
  const Columns heads{output, 0, shape_.value_dim};
  queue_map(context_,
            {.input = heads,
             .output = heads,
             .width = shape_.value_dim,
             .runs = shape_.value_heads,
             .epsilon = layer.output_norm.epsilon,
             .weight = layer.output_norm.weight,
             .bias = layer.output_norm.bias},
            context_.rows(), layer.gates);
}

void RecurrentStates::state_space(const StateSpace& layer, BufferId output) {
  const Buffers& buffers = context_.buffers;
  context_.queue.begin_op("state space");
  ConvolveArgs args = convolution_of(layer.convolution);
  args.decays = buffers.address(layer.steps);
  args.decay_rates = buffers.values(layer.decay_rates);
  args.decay_biases = buffers.values(layer.step_biases);
  queue_convolution(args);
  queue_recurrence(args.view, buffers.values(layer.skips), output);
}

void RecurrentStates::convolve(const Convolution& layer, BufferId output) {
  context_.queue.begin_op("convolution");
  ConvolveArgs args = convolution_of(layer);
  args.view.convolved = context_.buffers.address(output);
  queue_convolution(args);
}

void RecurrentStates::plan(const Batch& batch) {
  const int span_rows = std::max(kLeastSpanRows, shape_.conv_width);
  const int sequences = static_cast<int>(batch.sequences.size());
  int span_count = 0;
  for (const Batch::Sequence& each : batch.sequences) {
    span_count += ceil_div(each.row_count, span_rows);
  }
  padded_spans_ = padded_rows(span_count);
  upload_.begin(Upload::bytes_for<StateInfo>(padded_rows(sequences)) +
                Upload::bytes_for<PositionSpan>(padded_spans_));
  const Upload::Array<StateInfo> states = upload_.add<StateInfo>(padded_rows(sequences));
  const Upload::Array<PositionSpan> spans = upload_.add<PositionSpan>(padded_spans_);
  auto span = spans.host.begin();
  int convolved = 0;
  for (int index = 0; index < sequences; ++index) {
    const auto& [first_row, rows, first_block, state] = batch.sequences[index];
    const int first = batch.positions[first_row];
    const int end = first + rows;
    // Without matrices there is nothing to fold the earlier positions into.
    const bool is_plain = matrix_count(shape_) == 0;
    const int folded = is_plain ? first : state.folded;
    states.host[index] = {first_row,
                          rows,
                          state.source,
                          state.target,
                          folded,
                          state.fold_to,
                          is_plain ? first_row : convolved};
    convolved += end - folded;
    for (int start = first; start < end; start += span_rows) {
      *span++ = {index, start == first ? folded : start, std::min(end, start + span_rows)};
    }
  }
  upload_.send();
  states_ = states.device;
  spans_ = spans.device;
}

ConvolveArgs RecurrentStates::convolution_of(const Convolution& layer) {
  const DeviceBatch& batch = context_.batch;
  if (planned_step_ != batch.number) plan(*batch.host);
  planned_step_ = batch.number;
  const auto first_float = static_cast<int32_t>(layer.layer * layer_bytes(shape_) / sizeof(float));
  return {.view = {blocks_, batch.rows, states_, batch.tables, convolved_.get(),
                   input_stride(shape_), static_cast<uint32_t>(block_floats_), first_float,
                   matrix_floats(shape_), shape_.channels(), matrix_count(shape_)},
          .spans = spans_,
          .channels = context_.buffers.address(layer.channels),
          .taps = context_.buffers.values(layer.taps),
          .bias = context_.buffers.values(layer.bias),
          .conv_width = shape_.conv_width,
          .ring_positions = ring_positions(shape_)};
}

void RecurrentStates::queue_convolution(const ConvolveArgs& args) {
  const int runs = ceil_div(input_stride(shape_), kRecurrenceThreads);
  context_.queue.launch(convolve_kernel(), {padded_spans_, runs, 1, kRecurrenceThreads}, args);
}

void RecurrentStates::queue_recurrence(const StateView& view, const float* skips, BufferId output) {
  const int sequences = static_cast<int>(context_.batch.host->sequences.size());
  const int runs = ceil_div(shape_.values() * line_lanes(shape_.key_dim), kRecurrenceThreads);
  context_.queue.launch(
      recur_kernel(shape_.kind == RecurrentShape::Kind::delta_rule, shape_.key_dim),
      {padded_rows(sequences), runs, 1, kRecurrenceThreads},
      {view, skips, context_.buffers.address(output), shape_.tiled_heads ? 1 : 0, shape_.key_heads,
       shape_.key_dim, shape_.value_dim, shape_.first_query(), shape_.first_key(),
       shape_.first_value()});
}

}  // namespace tokenmill::cuda
