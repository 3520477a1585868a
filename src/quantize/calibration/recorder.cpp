#include "quantize/calibration/recorder.h"

#include <algorithm>
#include <numeric>

namespace tokenmill::quantize {
namespace {

void add_to_rows(const Matrix& more, std::span<const int> rows, Matrix& sums) {
  for (int i = 0; i < more.rows(); ++i) {
    std::transform(more[i], more[i] + more.columns(), sums[rows[i]], sums[rows[i]], std::plus());
  }
}

/// The rows that chose an expert, and its share of each.
struct Route {
  std::vector<int> rows;
  std::vector<float> shares;
};

std::vector<Route> route(Matrix scores, const ExpertShape& shape) {
  std::vector<Route> routes(shape.count);
  std::vector<int> ranking(shape.count);
  for (int row = 0; row < scores.rows(); ++row) {
    const std::span<float> chances = scores.view().row(row);
    softmax(chances);
    std::iota(ranking.begin(), ranking.end(), 0);
    std::ranges::stable_sort(ranking, std::greater(), [&](int expert) { return chances[expert]; });
    float total = 0;
    for (int i = 0; i < shape.chosen; ++i) total += chances[ranking[i]];
    for (const int expert : std::span(ranking).first(shape.chosen)) {
      routes[expert].rows.push_back(row);
      routes[expert].shares.push_back(chances[expert] / (shape.normalize ? total : 1));
    }
  }
  return routes;
}

}  // namespace

Recorder::Recorder(const Checkpoint& checkpoint, Inventory inventory,
                   std::unique_ptr<Backend> wrapped, ThreadPool& pool)
    : checkpoint_(checkpoint),
      inventory_(std::move(inventory)),
      wrapped_(std::move(wrapped)),
      pool_(pool),
      graph_(pool) {}

Matrix Recorder::backward(Matrix gradient) {
  last_->gradient = std::move(gradient);
  graph_.backward();
  return first_->slope();
}

VectorId Recorder::load_vector(std::span<const float> values) {
  const VectorId id = wrapped_->load_vector(values);
  vectors_[id].assign(values.begin(), values.end());
  return id;
}

ExpertsId Recorder::group_experts(const ExpertSet& experts) {
  expert_shapes_.push_back(experts.shape);
  return static_cast<ExpertsId>(expert_shapes_.size() - 1);
}

BufferId Recorder::allocate_buffer(int rows, int width) {
  const BufferId id = wrapped_->allocate_buffer(rows, width);
  widths_[id] = width;
  return id;
}

KvCacheId Recorder::allocate_kv_cache(const AttentionShape& shape, int blocks, int context) {
  head_dim_ = shape.head_dim;
  return wrapped_->allocate_kv_cache(shape, blocks, context);
}

void Recorder::begin_step(const Batch& batch) {
  batch_ = &batch;
  wrapped_->begin_step(batch);
}

void Recorder::embed(MatrixId table, BufferId output) {
  start(output, read_rows(checkpoint_, inventory_[table], batch_->tokens));
}

void Recorder::add_positions(MatrixId table, BufferId output) {
  buffers_[output] = graph_.add(
      buffers_[output], constant(read_rows(checkpoint_, inventory_[table], batch_->positions)));
}

void Recorder::scale(BufferId id, int /*rows*/, float factor, float softcap) {
  buffers_[id] = graph_.scale(buffers_[id], factor, softcap);
}

void Recorder::add(const LinearInput& input, float factor, BufferId output) {
  const Var update = buffers_[input.buffer];
  buffers_[output] =
      graph_.add(buffers_[output], graph_.scale(normalised(update, input.norm), factor, 0));
  note_stream(input.norm ? update : buffers_[output]);
}

void Recorder::compute_rotations(VectorId frequencies, float magnitude, BufferId output) {
  wrapped_->compute_rotations(frequencies, magnitude, output);
  buffers_[output] = constant(take_back(output));
}

void Recorder::linear(const LinearInput& input, std::span<const LinearOutput> outputs) {
  std::vector<Linear> linears;
  for (const LinearOutput& output : outputs) linears.push_back(output.linear);
  const std::vector<Var> results = project(normalised(buffers_[input.buffer], input.norm), linears);
  products_.back().ends_layer = !input.norm;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Var& target = buffers_[outputs[i].buffer];
    target = outputs[i].accumulate ? graph_.add(target, results[i])
                                   : graph_.activate(results[i], outputs[i].activation);
    if (outputs[i].accumulate) note_stream(target);
  }
}

void Recorder::gated_linear(const LinearInput& input, const GatedLinear& weights, BufferId output) {
  buffers_[output] = gate(normalised(buffers_[input.buffer], input.norm), weights);
}

/// The router's choices and shares count as constants.
void Recorder::mix_experts(const LinearInput& input, const Linear& router, ExpertsId experts,
                           BufferId output) {
  const Var x = normalised(buffers_[input.buffer], input.norm);
  const auto set = static_cast<size_t>(experts);
  const std::vector<Route> routes = route(project(x, {router})[0]->value, expert_shapes_[set]);
  Matrix sums(x->value.rows(), x->value.columns());
  std::vector<std::pair<Var, std::vector<int>>> parts;
  for (size_t index = 0; index < routes.size(); ++index) {
    const std::vector<int>& rows = routes[index].rows;
    if (rows.empty()) continue;
    const Expert& expert = inventory_.expert_sets[set][index];
    const Var chosen = graph_.record(select_rows(x->value, rows), [=](const Matrix& gradient) {
      add_to_rows(gradient, rows, x->slope());
    });
    const Var inner = gate(chosen, {{expert.gate}, {expert.up}});
    Matrix shares(inner->value.rows(), inner->value.columns());
    std::ranges::fill(shares.values(), 1.0F);
    scale_rows(shares, routes[index].shares);
    const Var part =
        project(graph_.multiply(inner, constant(std::move(shares))), {{expert.down}})[0];
    products_.back().rows = rows;
    products_.back().ends_layer = true;
    add_to_rows(part->value, rows, sums);
    parts.emplace_back(part, rows);
  }
  buffers_[output] = graph_.record(std::move(sums), [=](const Matrix& gradient) {
    for (const auto& [part, rows] : parts) part->gradient = select_rows(gradient, rows);
  });
}

void Recorder::delta_rule(const DeltaRule& layer, BufferId output) {
  hand_over({layer.channels, layer.gates, layer.strengths, layer.decays});
  wrapped_->delta_rule(layer, output);
  // The channels enter four times, as queries, values and twice as keys, and those errors add in
  // their squares.
  buffers_[output] = graph_.estimate(take_back(output),
                                     {{buffers_[layer.channels], 2}, {buffers_[layer.gates], 1}});
}

void Recorder::rotate_and_store(const Attention& attention) {
  hand_over({attention.queries, attention.keys, attention.values});
  wrapped_->rotate_and_store(attention);
  // Once more, for the way back.
  for (const auto& [id, norm] :
       {std::pair{attention.queries, attention.query_norm}, {attention.keys, attention.key_norm}}) {
    Var& heads = buffers_[id];
    heads = normalised(heads, norm);
    if (attention.rotated_pairs != 0) {
      heads = graph_.rotate(heads, buffers_[attention.rotations], head_dim_);
    }
  }
}

void Recorder::attend(const Attention& attention, bool /*logit_rows_only*/, BufferId output) {
  Attention ungated = attention;
  ungated.gates.reset();
  wrapped_->attend(ungated, false, output);
  Var& result = buffers_[output];
  result =
      graph_.attention(take_back(output), buffers_[attention.queries], buffers_[attention.keys],
                       buffers_[attention.values], attention, head_dim_);
  if (attention.gates) result = graph_.multiply(result, graph_.sigmoid(buffers_[*attention.gates]));
}

std::span<float> Recorder::read(BufferId id, int /*rows*/) {
  last_ = buffers_[id];
  return last_->value.values();
}

void Recorder::write(BufferId id, std::span<const float> values) {
  start(id, Matrix(values, widths_[id]));
}

void Recorder::start(BufferId id, Matrix values) {
  graph_.clear();
  products_.clear();
  buffers_.clear();
  first_ = last_ = buffers_[id] = constant(std::move(values));
}

void Recorder::hand_over(std::initializer_list<BufferId> ids) {
  for (const BufferId id : ids) wrapped_->write(id, buffers_[id]->value.values());
}

Matrix Recorder::take_back(BufferId id) {
  return {wrapped_->read(id, batch_->rows()), widths_[id]};
}

void Recorder::note_stream(const Var& stream) {
  for (Product& product : products_) {
    if (product.ends_layer && !product.stream) product.stream = stream;
  }
}

Producer Recorder::producer_of(const std::string& weight, std::optional<VectorId> bias,
                               int width) const {
  Producer producer{{weight}, std::vector<int>(width)};
  if (bias) producer.tensors.push_back(inventory_[*bias].name);
  std::iota(producer.channels.begin(), producer.channels.end(), 0);
  return producer;
}

Var Recorder::normalised(const Var& x, const std::optional<Norm>& norm) {
  if (!norm) return x;
  Var made =
      graph_.normalise(x, vectors_[norm->weight],
                       norm->bias ? vectors_[*norm->bias] : std::span<float>(), norm->epsilon);
  made->producer = producer_of(inventory_[norm->weight].name, norm->bias, x->value.columns());
  return made;
}

void Recorder::multiply(const Matrix& x, MatrixId id, bool back, Matrix& sums) {
  const TensorSpec& spec = inventory_[id];
  for (int first = 0; first < spec.rows.size; first += kSliceRows) {
    const int count = std::min(kSliceRows, spec.rows.size - first);
    const auto [slice, is_new] = panels_.try_emplace({id, first, back});
    if (is_new) {
      const Matrix rows = read_rows(checkpoint_, spec, first, count);
      slice->second = back ? Panels::of_columns(rows) : Panels::of_rows(rows);
    }
    add_product(back ? x.view().column_range(first, count) : x.view(), slice->second,
                back ? sums.view() : sums.view().column_range(first, count), pool_);
    // The head may be several times as large as a layer.
    if (spec.layer < 0) panels_.erase(slice);
  }
}

std::vector<Var> Recorder::project(const Var& x, const std::vector<Linear>& linears) {
  Product& product = products_.emplace_back(Product{.input = x});
  for (const Linear& linear : linears) {
    const TensorSpec& spec = inventory_[linear.weight];
    Matrix sums(x->value.rows(), spec.rows.size);
    for (int row = 0; linear.bias && row < sums.rows(); ++row) {
      std::ranges::copy(vectors_[*linear.bias], sums[row]);
    }
    multiply(x->value, linear.weight, false, sums);
    product.matrices.push_back(linear.weight);
    product.outputs.push_back(graph_.record(std::move(sums), [=, this](const Matrix& gradient) {
      multiply(gradient, linear.weight, true, x->slope());
    }));
    product.outputs.back()->producer = producer_of(spec.name, linear.bias, spec.rows.size);
  }
  return product.outputs;
}

Var Recorder::gate(const Var& x, const GatedLinear& weights) {
  const std::vector<Var> results = project(x, {weights.gate, weights.up});
  return graph_.multiply(results[1], graph_.activate(results[0], weights.activation));
}

}  // namespace tokenmill::quantize
