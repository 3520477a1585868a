#include "backend/cuda/adapted_ops.h"

#include <algorithm>
#include <array>

#include "backend/cuda/row_maps.h"
#include "base/arithmetic.h"

namespace tokenmill::cuda {

AdaptedOps::AdaptedOps(Context& context, LinearOps& linear)
    : context_(context),
      linear_(linear),
      copies_(context, static_cast<int>(linear.matrices().all().size())),
      upload_(context.gpu, context.queue) {}

void AdaptedOps::adapt_rows(std::span<const Adapter* const> adapters) {
  distinct_.assign(adapters.begin(), adapters.end());
  std::erase(distinct_, nullptr);
  if (distinct_.empty()) return;
  std::ranges::sort(distinct_);
  distinct_.erase(std::unique(distinct_.begin(), distinct_.end()), distinct_.end());
  const std::vector<const Factors*> lists = copies_.hold(distinct_);
  const auto rows = static_cast<int>(adapters.size());
  std::vector<AdapterTile> tiles;
  for (int row = 0; row < rows; ++row) {
    if (adapters[row] == nullptr) continue;
    if (row == 0 || adapters[row - 1] != adapters[row] || tiles.back().rows == kAdaptedRows) {
      const auto index = std::ranges::lower_bound(distinct_, adapters[row]) - distinct_.begin();
      tiles.push_back({lists[index], row, 0});
    }
    ++tiles.back().rows;
  }
  tiles.resize(padded_rows(static_cast<int>(tiles.size())));
  // A decode step names the same rows again for its last layer and its head, and stays one graph.
  if (tiles == tiles_) return;
  context_.queue.submit();
  tiles_.clear();
  upload_.begin(Upload::bytes_for<AdapterTile>(tiles.size()));
  device_tiles_ = upload_.add_copy<AdapterTile>(tiles);
  upload_.send();
  tiles_ = std::move(tiles);
}

void AdaptedOps::embed(MatrixId table, BufferId output) {
  linear_.look_up(table, output, false);
  Terms terms;
  add_terms(terms, table, Adapter::Use::lookup, context_.buffers.address(output));
  if (terms.rank == 0) return;
  terms.args.batch = context_.batch.rows;
  shrink(terms);
  expand(terms);
}

void AdaptedOps::linear(const LinearInput& input, std::span<const LinearOutput> outputs) {
  Terms terms;
  std::array<Product, kMaxLinearOutputs> products{};
  for (size_t i = 0; i < outputs.size(); ++i) {
    float* values = context_.buffers.address(outputs[i].buffer);
    add_terms(terms, outputs[i].linear.weight, Adapter::Use::product, values);
    products[i] = linear_.product(outputs[i].linear, values, outputs[i].accumulate);
  }
  if (terms.rank == 0 || input.rows == 0) return linear_.linear(input, outputs);
  run(terms, input, std::span(products).first(outputs.size()));
  for (const LinearOutput& output : outputs) {
    if (output.activation == Activation::none) continue;
    activate(output.buffer, input.rows, output.activation, nullptr);
  }
}

void AdaptedOps::gated_linear(const LinearInput& input, const GatedLinear& weights,
                              BufferId output) {
  float* gates = context_.buffers.address(output);
  Terms terms;
  add_terms(terms, weights.gate.weight, Adapter::Use::product, gates);
  add_terms(terms, weights.up.weight, Adapter::Use::product, nullptr);
  if (terms.rank == 0 || input.rows == 0) return linear_.gated_linear(input, weights, output);
  float* factors = terms.args.outputs[1] = room(factors_, context_.buffers.width(output));
  run(terms, input,
      std::array{linear_.product(weights.gate, gates), linear_.product(weights.up, factors)});
  activate(output, input.rows, weights.activation, factors);
}

void AdaptedOps::add_terms(Terms& terms, MatrixId matrix, Adapter::Use use, float* output) const {
  terms.args.outputs[terms.matrices] = output;
  terms.args.terms[terms.matrices++] = AdapterCopies::place_of(matrix, use);
  for (const Adapter* adapter : distinct_) {
    const LowRank* term = adapter->find(matrix, use);
    if (term == nullptr) continue;
    terms.rank = std::max(terms.rank, term->rank);
    terms.outputs = std::max(terms.outputs, term->outputs);
  }
}

// Shrinking comes first, since a product may overwrite its input.
void AdaptedOps::run(Terms terms, const LinearInput& input, std::span<const Product> products) {
  context_.queue.begin_op(input.label);
  terms.args.input = normalised(input);
  terms.args.width = context_.buffers.width(input.buffer);
  shrink(terms);
  linear_.products().run(context_.buffers.normed(input), input.rows, products);
  expand(terms);
}

void AdaptedOps::shrink(Terms& terms) {
  terms.args.tiles = device_tiles_;
  terms.args.shrunk = room(shrunk_, kMaxFinishedOutputs * kMaxFactorRank);
  context_.queue.launch(shrink_kernel(),
                        {static_cast<int>(tiles_.size()), ceil_div(terms.rank, kFactorPanelRows),
                         terms.matrices, kShrinkThreads, kShrinkSharedBytes},
                        terms.args);
}

void AdaptedOps::expand(const Terms& terms) {
  context_.queue.launch(expand_kernel(),
                        {static_cast<int>(tiles_.size()), ceil_div(terms.outputs, kExpandOutputs),
                         terms.matrices, kExpandThreads},
                        terms.args);
}

const float* AdaptedOps::normalised(const LinearInput& input) {
  const NormedRows rows = context_.buffers.normed(input);
  if (!input.norm) return rows.values;
  CommandQueue& queue = context_.queue;
  float* values = room(normalised_, rows.width);
  Runs source = runs_of(context_.buffers, {input.buffer});
  source.first += static_cast<size_t>(input.first_row) * rows.width;
  queue.launch(map_normed_kernel(),
               {padded_rows(input.rows), 1, 1, row_threads(rows.width), kReductionBytes},
               {.input = source,
                .output = {values, rows.width},
                .weight = rows.weight,
                .bias = rows.bias,
                .rows = queue.count(input.rows),
                .width = rows.width,
                .epsilon = rows.epsilon});
  return values;
}

void AdaptedOps::activate(BufferId id, int rows, Activation activation, const float* factors) {
  CommandQueue& queue = context_.queue;
  float* values = context_.buffers.address(id);
  const int width = context_.buffers.width(id);
  const FinishedOutput output{.term = {.sums = values, .row_stride = width, .splits = 1},
                              .factor = {.sums = factors, .row_stride = width, .splits = 1},
                              .values = values,
                              .width = width,
                              .activation = activation};
  queue.launch(finish_kernel(), {padded_rows(rows), 1, 1, row_threads(width)},
               {{output}, queue.count(rows)});
}

float* AdaptedOps::room(Rows& rows, int width) {
  if (width > rows.width) {
    context_.queue.finish();
    rows = {};
    rows = {context_.gpu.allocate<float>(static_cast<size_t>(max_rows_) * width), width};
  }
  return rows.values.get();
}

}  // namespace tokenmill::cuda
