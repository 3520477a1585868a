#include "backend/cuda/linear_ops.h"

#include <algorithm>
#include <array>

namespace tokenmill::cuda {

static_assert(kMaxLinearOutputs <= kMaxFinishedOutputs);

LinearOps::LinearOps(Context& context, std::span<const MatrixSource> sources, ThreadPool& pool)
    : context_(context),
      matrices_(sources, context.gpu, pool),
      products_(context.gpu, context.queue, matrices_) {}

void LinearOps::linear(const LinearInput& input, std::span<const LinearOutput> outputs) {
  std::array<Product, kMaxLinearOutputs> products{};
  std::ranges::transform(outputs, products.begin(), [&](const LinearOutput& output) {
    return product(output.linear, context_.buffers.address(output.buffer), output.accumulate,
                   output.activation);
  });
  multiply(input, std::span(products).first(outputs.size()));
}

void LinearOps::gated_linear(const LinearInput& input, const GatedLinear& weights,
                             BufferId output) {
  std::array products = {
      product(weights.gate, context_.buffers.address(output), false, weights.activation),
      product(weights.up)};
  products[0].is_read_once = weights.is_read_once;
  products[1].is_factor = true;
  multiply(input, products);
}

void LinearOps::look_up(MatrixId table, BufferId output, bool adds_positions) {
  CommandQueue& queue = context_.queue;
  const int rows = context_.rows();
  const Matrix& matrix = matrices_[table];
  queue.begin_op("embed");
  queue.launch(look_up_kernel(), {padded_rows(rows), 1, 1, row_threads(matrix.inputs)},
               {matrix.view, matrix.order, context_.batch.rows, context_.buffers.address(output),
                queue.count(rows), matrix.inputs, adds_positions ? 1 : 0});
}

Product LinearOps::product(const Linear& linear, float* output, bool accumulate,
                           Activation activation) const {
  return {&matrices_[linear.weight], context_.buffers.values(linear.bias), output, accumulate,
          activation};
}

void LinearOps::multiply(const LinearInput& input, std::span<const Product> products) {
  if (input.rows == 0) return;
  double bytes = 0;
  double weights = 0;
  for (const Product& each : products) {
    bytes += static_cast<double>(stored_bytes(each.matrix->view));
    weights += 1.0 * each.matrix->outputs * each.matrix->inputs;
  }
  context_.queue.begin_op(input.label, bytes, 2 * weights * input.rows);
  products_.run(context_.buffers.normed(input), input.rows, products);
}

}  // namespace tokenmill::cuda
