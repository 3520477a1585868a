#include "quantize/calibration/recorder.h"

#include <algorithm>
#include <numbers>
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

std::vector<Route> route(const Matrix& logits, reference::Routing& routing) {
  std::vector<Route> routes(routing.shape().count);
  for (int row = 0; row < logits.rows(); ++row) {
    for (const auto [expert, weight] : routing.choose(logits.view().row(row))) {
      routes[expert].rows.push_back(row);
      routes[expert].shares.push_back(static_cast<float>(weight));
    }
  }
  return routes;
}

/// With a `step` of 0, each run repeats its first column.
std::vector<int> column_numbers(const Columns& columns, int width, int runs, int step = 1) {
  std::vector<int> numbers(static_cast<size_t>(width) * runs);
  for (int i = 0; i < width * runs; ++i) {
    numbers[i] = columns.first + i / width * columns.stride + i % width * step;
  }
  return numbers;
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
  routings_.emplace_back(experts.shape, values_of(experts.selection_bias),
                         values_of(experts.scales));
  return static_cast<ExpertsId>(routings_.size() - 1);
}

BufferId Recorder::allocate_buffer(int rows, int width) {
  const BufferId id = wrapped_->allocate_buffer(rows, width);
  widths_[id] = width;
  return id;
}

KvCacheId Recorder::allocate_kv_cache(const AttentionShape& shape, int blocks, int context) {
  cache_shape_ = shape;
  return wrapped_->allocate_kv_cache(shape, blocks, context);
}

void Recorder::begin_step(const Batch& batch) {
  batch_ = &batch;
  wrapped_->begin_step(batch);
}

void Recorder::embed(MatrixId table, BufferId output) {
  Matrix rows = read_rows(checkpoint_, inventory_[table], batch_->tokens);
  if (inventory_[table].kind == TensorSpec::Kind::embeddings) return start(output, std::move(rows));
  buffers_[output] = constant(std::move(rows));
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
      graph_.add(buffers_[output], graph_.scale(normalised(input.buffer, input.norm), factor, 0));
  note_stream(input.norm ? update : buffers_[output]);
}

void Recorder::compute_rotations(VectorId frequencies, float magnitude, BufferId output) {
  wrapped_->compute_rotations(frequencies, magnitude, output);
  buffers_[output] = constant(take_back(output));
}

void Recorder::linear(const LinearInput& input, std::span<const LinearOutput> outputs) {
  std::vector<Linear> linears;
  for (const LinearOutput& output : outputs) linears.push_back(output.linear);
  const std::vector<Var> results = project(normalised(input.buffer, input.norm), linears);
  products_.back().ends_layer = !input.norm;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Var& target = buffers_[outputs[i].buffer];
    target = outputs[i].accumulate ? graph_.add(target, results[i])
                                   : graph_.activate(results[i], outputs[i].activation);
    if (outputs[i].accumulate && outputs[i].buffer == inventory_.stream[0]) note_stream(target);
  }
}

void Recorder::gated_linear(const LinearInput& input, const GatedLinear& weights, BufferId output) {
  buffers_[output] = gate(normalised(input.buffer, input.norm), weights);
}

/// It is noted as no product, since each head has inputs of its own. So it is rounded plainly.
void Recorder::linear_by_head(const HeadLinear& product, int rows, BufferId output) {
  const Var x = buffers_[product.input.buffer];
  const auto weights =
      std::make_shared<const Matrix>(read_rows(checkpoint_, inventory_[product.weight]));
  const int outputs = weights->rows() / product.heads;
  const auto weights_of = [=](int head) {
    return weights->view().row_range(head * outputs, outputs);
  };
  const auto inputs_of = [=](Matrix& all, int head) {
    return all.view().column_range(product.input.first + head * product.input.stride,
                                   weights->columns());
  };
  Matrix sums(rows, weights->rows());
  pool_.run(product.heads, [&](int head, int /*worker*/) {
    Panels::of_rows(weights_of(head))
        .add_product(inputs_of(x->value, head), 0,
                     sums.view().column_range(head * outputs, outputs));
  });
  buffers_[output] = graph_.record(std::move(sums), [=, this](const Matrix& gradient) {
    Matrix& slope = x->slope();
    pool_.run(product.heads, [&](int head, int /*worker*/) {
      Panels::of_columns(weights_of(head))
          .add_product(gradient.view().column_range(head * outputs, outputs), 0,
                       inputs_of(slope, head));
    });
  });
}

void Recorder::map_rows(const RowMap& map, int rows) {
  using Mode = RowMap::Mode;
  for (const BufferId id : {map.input.buffer, map.output.buffer}) {
    if (!buffers_[id]) buffers_[id] = constant(Matrix(rows, widths_[id]));
  }
  Var part = graph_.gather(
      buffers_[map.input.buffer],
      column_numbers(map.input, map.width, map.runs, map.mode == Mode::scale ? 0 : 1));
  if (map.epsilon)
    part = graph_.normalise(part, map.width, values_of(map.weight), {}, *map.epsilon);
  Var& whole = buffers_[map.output.buffer];
  const std::vector<int> columns = column_numbers(map.output, map.width, map.runs);
  if (map.mode != Mode::assign) {
    const Var before = graph_.gather(whole, columns);
    part = map.mode == Mode::add ? graph_.add(before, graph_.scale(part, map.factor, 0))
                                 : graph_.multiply(before, part);
  }
  whole = graph_.scatter(whole, part, columns);
}

/// The router's choices and shares count as constants.
void Recorder::mix_experts(const LinearInput& input, const Router& router, ExpertsId experts,
                           BufferId output) {
  const Var x = normalised(input.buffer, input.norm);
  const Var routed = router.input ? normalised(router.input->buffer, router.input->norm) : x;
  const auto set = static_cast<size_t>(experts);
  const std::vector<Route> routes =
      route(project(routed, {router.linear})[0]->value, routings_[set]);
  Matrix sums(x->value.rows(), x->value.columns());
  std::vector<std::pair<Var, std::vector<int>>> parts;
  for (size_t index = 0; index < routes.size(); ++index) {
    const std::vector<int>& rows = routes[index].rows;
    if (rows.empty()) continue;
    const Var chosen = graph_.record(select_rows(x->value, rows), [=](const Matrix& gradient) {
      add_to_rows(gradient, rows, x->slope());
    });
    const Var part = run_expert(chosen, inventory_.expert_sets[set].held[index],
                                routings_[set].shape(), routes[index].shares);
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

void Recorder::state_space(const StateSpace& layer, BufferId output) {
  const BufferId channels = layer.convolution.channels;
  hand_over({channels, layer.steps});
  wrapped_->state_space(layer, output);
  // The channels enter three times, as x, B and C.
  buffers_[output] = graph_.estimate(
      take_back(output),
      {{buffers_[channels], std::numbers::sqrt3_v<float>}, {buffers_[layer.steps], 1}});
}

void Recorder::convolve(const Convolution& layer, BufferId output) {
  hand_over({layer.channels});
  wrapped_->convolve(layer, output);
  buffers_[output] = graph_.estimate(take_back(output), {{buffers_[layer.channels], 1}});
}

void Recorder::rotate_and_store(const Attention& attention) {
  hand_over({attention.queries, attention.keys, attention.values});
  wrapped_->rotate_and_store(attention);
  // Once more, for the way back.
  for (const auto& [id, norm] :
       {std::pair{attention.queries, attention.query_norm}, {attention.keys, attention.key_norm}}) {
    Var& heads = buffers_[id];
    heads = normalised(id, norm);
    if (attention.rotated_pairs != 0) {
      heads = graph_.rotate(heads, buffers_[attention.rotations], attention,
                            cache_shape_.layout(attention.layout).head_dim);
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
                       buffers_[attention.values], attention,
                       cache_shape_.layout(attention.layout).head_dim, values_of(attention.sinks));
  if (!attention.gates) return;
  result =
      graph_.multiply(result, graph_.activate(buffers_[*attention.gates], Activation::sigmoid));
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
  norm_outputs_.clear();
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

Var Recorder::normalised(BufferId id, const std::optional<Norm>& norm) {
  Var x = buffers_[id];
  if (!norm) return x;
  const std::span<const float> weight = vectors_[norm->weight];
  Var made = graph_.normalise(x, weight.size(), weight, values_of(norm->bias), norm->epsilon);
  // A norm that several products read cannot take in the scales of one.
  const auto [first, is_new] = norm_outputs_.try_emplace(norm->weight, made);
  first->second->producer =
      is_new ? producer_of(inventory_[norm->weight].name, norm->bias, x->value.columns())
             : Producer{};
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
  return graph_.gate(results[0], results[1], weights.activation);
}

Var Recorder::run_expert(const Var& x, const Expert& expert, const ExpertShape& shape,
                         std::span<const float> shares) {
  const Linear up = {expert.up, expert.up_bias};
  const Var inner = shape.gated ? gate(x, {{expert.gate, expert.gate_bias}, up, shape.activation})
                                : graph_.activate(project(x, {up})[0], shape.activation);
  const auto shares_of = [&](std::span<const float> row) {
    Matrix values(inner->value.rows(), static_cast<int>(row.size()));
    for (int i = 0; i < values.rows(); ++i) std::ranges::copy(row, values[i]);
    scale_rows(values, shares);
    return constant(std::move(values));
  };
  const std::vector<float> ones(inner->value.columns(), 1);
  const Var output = project(graph_.multiply(inner, shares_of(ones)), {{expert.down}})[0];
  return expert.down_bias ? graph_.add(output, shares_of(values_of(expert.down_bias))) : output;
}

std::span<const float> Recorder::values_of(const std::optional<VectorId>& id) {
  return id ? vectors_[*id] : std::span<const float>();
}

}  // namespace tokenmill::quantize
