#include "backend/cpu/experts.h"

#include <algorithm>
#include <cstring>

namespace tokenmill::cpu {

ExpertsId ExpertRunner::add(const ExpertSet& experts, std::span<const PackedMatrix> matrices,
                            const FindVector& values_of) {
  const auto ready = [&](MatrixId id) {
    return ReadyMatrix(matrices[static_cast<int>(id)], kernels_);
  };
  Layer& layer = layers_.emplace_back(
      Layer{{experts.shape, values_of(experts.selection_bias), values_of(experts.scales)},
            experts.first});
  for (const Expert& expert : experts.held) {
    const ReadyMatrix up = ready(expert.up);
    const ReadyMatrix gate = experts.shape.gated ? ready(expert.gate) : up;
    const ReadyMatrix down = ready(expert.down);
    layer.held.push_back({gate, up, down, values_of(expert.gate_bias), values_of(expert.up_bias),
                          values_of(expert.down_bias)});
    sizes_.inner_width = std::max(sizes_.inner_width, gate.matrix->outputs);
    sizes_.input_bytes =
        std::max({sizes_.input_bytes, gate.prepared_row_bytes(), up.prepared_row_bytes()});
    if (!up.prepares_like(gate))
      sizes_.up_bytes = std::max(sizes_.up_bytes, up.prepared_row_bytes());
    sizes_.inner_bytes = std::max(sizes_.inner_bytes, down.prepared_row_bytes());
  }
  sizes_.experts = std::max(sizes_.experts, experts.shape.count);
  sizes_.chosen = std::max(sizes_.chosen, experts.shape.chosen);
  return static_cast<ExpertsId>(layers_.size() - 1);
}

size_t ExpertRunner::scratch_bytes(int rows) const {
  const int slots = rows * sizes_.chosen;
  const size_t slot_bytes = std::max(sizes_.input_bytes, sizes_.inner_bytes) + sizes_.up_bytes +
                            sizeof(float) * sizes_.inner_width;
  return slots * slot_bytes + sizeof(float) * rows * sizes_.experts +
         pool_.size() * sizes_.input_bytes + ExpertRouting::scratch_bytes(sizes_.experts, slots);
}

void ExpertRunner::reserve(int rows, Arena& arena) {
  if (layers_.empty()) return;
  const size_t slots = static_cast<size_t>(rows) * sizes_.chosen;
  routing_.reserve(sizes_.experts, static_cast<int>(slots));
  for (int worker = 0; worker < pool_.size(); ++worker) {
    rounded_rows_.push_back(arena.allocate(sizes_.input_bytes));
  }
  scores_ = arena.allocate<float>(static_cast<size_t>(rows) * sizes_.experts);
  prepared_ = arena.allocate(slots * std::max(sizes_.input_bytes, sizes_.inner_bytes));
  prepared_for_up_ = arena.allocate(slots * sizes_.up_bytes);
  inner_ = arena.allocate<float>(slots * sizes_.inner_width);
}

std::byte* ExpertRunner::gate_inputs(const Chunk& chunk) const {
  return prepared_ + chunk.first_slot * sizes_.input_bytes;
}

std::byte* ExpertRunner::up_inputs(const Chunk& chunk) const {
  const Weights& expert = expert_of(chunk);
  if (expert.up.prepares_like(expert.gate)) return gate_inputs(chunk);
  return prepared_for_up_ + chunk.first_slot * sizes_.up_bytes;
}

std::byte* ExpertRunner::down_inputs(const Chunk& chunk) const {
  return prepared_ + chunk.first_slot * sizes_.inner_bytes;
}

float* ExpertRunner::inner_row(int slot) const {
  return inner_ + static_cast<size_t>(slot) * layer_->held[0].gate.matrix->outputs;
}

/// Rounds a row once, unless its experts want it in different forms, and copies it to their chunks.
void ExpertRunner::distribute_row(const float* values, int row, int worker) const {
  std::byte* rounded = rounded_rows_[worker];
  const ReadyMatrix* rounded_for = nullptr;
  const auto put = [&](const ReadyMatrix& weights, std::byte* inputs, int slot,
                       const Chunk& chunk) {
    if (rounded_for == nullptr || !weights.prepares_like(*rounded_for)) {
      preparer_.prepare(weights, values, rounded, 0, 1, worker);
      rounded_for = &weights;
    }
    if (chunk.rows == 1) {
      std::memcpy(inputs, rounded, weights.prepared_row_bytes());
      return;
    }
    const size_t size = weights.kernels.input_bytes;
    std::byte* target = inputs + (slot - chunk.first_slot) * size;
    for (int block = 0; block < weights.prepared_blocks(); ++block, target += chunk.rows * size) {
      std::memcpy(target, rounded + block * size, size);
    }
  };
  for (const bool for_up : {false, true}) {
    for (const ExpertRouting::Choice& choice : routing_.choices_of(row)) {
      if (choice.slot < 0) continue;
      const Chunk& chunk = routing_.chunk_of(choice.slot);
      const Weights& expert = expert_of(chunk);
      if (!for_up) {
        put(expert.gate, gate_inputs(chunk), choice.slot, chunk);
      } else if (!expert.up.prepares_like(expert.gate)) {
        put(expert.up, up_inputs(chunk), choice.slot, chunk);
      }
    }
  }
}

void ExpertRunner::multiply_inner(const Chunk& chunk, const PanelRun& run) const {
  const ExpertShape& shape = layer_->rules.shape;
  const Weights& expert = expert_of(chunk);
  float* inner = inner_row(chunk.first_slot);
  const ChunkProduct up{expert.up, expert.up_bias, up_inputs(chunk), chunk.rows, inner};
  if (shape.gated) {
    const ChunkProduct gate{expert.gate, expert.gate_bias, gate_inputs(chunk), chunk.rows, inner};
    return multiply_gated(kernels_, gate, up, shape.activation, run);
  }
  up.for_each_panel(kernels_, run, [&](float* sums, const PanelOutput& target) {
    kernels_.activate(shape.activation, target.rows, sums);
    kernels_.store(sums, false, target);
  });
}

/// A panel counts for as many units of the plan as its chunk's rows make it cost.
void ExpertRunner::multiply_inner() {
  const ReadyMatrix& any_gate = layer_->held[0].gate;
  const int panels = any_gate.matrix->panels();
  int units = 0;
  for (const Chunk& chunk : routing_.chunks()) units += panels * panel_cost(chunk.rows);
  plan_.cut(units, any_gate.panel_bytes);
  pool_.run(plan_.tasks(), [&](int task, int /*worker*/) {
    int start = 0;
    for (const Chunk& chunk : routing_.chunks()) {
      const int cost = panel_cost(chunk.rows);
      const auto panel_at = [&](int unit) {
        return ceil_div(std::clamp(unit - start, 0, panels * cost), cost);
      };
      const int first = panel_at(plan_.begin(task));
      const int count = panel_at(plan_.end(task)) - first;
      start += panels * cost;
      if (count > 0) multiply_inner(chunk, {first, count});
    }
  });
}

void ExpertRunner::prepare_inner() const {
  for_each_row(pool_, routing_.slots(), [&](int slot, int worker) {
    const Chunk& chunk = routing_.chunk_of(slot);
    preparer_.prepare(expert_of(chunk).down, inner_row(slot), down_inputs(chunk),
                      slot - chunk.first_slot, chunk.rows, worker);
  });
}

/// A task takes some of the output's columns through every expert in turn, so each sum is made by
/// one thread in order of expert, and no expert's output is ever stored.
void ExpertRunner::add_outputs(int rows, int width, float* output) {
  // Every task passes over all the inputs, so it gets at least a whole tile if the threads allow.
  const int panels = ceil_div(width, kPanelOutputs);
  const int unit = std::clamp(panels / pool_.size(), 1, kPanelStreams);
  plan_.cut(ceil_div(panels, unit), unit * layer_->held[0].down.panel_bytes * routing_.slots());
  pool_.run(plan_.tasks(), [&](int task, int /*worker*/) {
    const int first = plan_.begin(task) * unit;
    const PanelRun run = {first, std::min(panels, plan_.end(task) * unit) - first};
    const int column = first * kPanelOutputs;
    const int columns = std::min(run.panels * kPanelOutputs, width - column);
    for (int row = 0; row < rows; ++row) {
      std::fill_n(output + static_cast<size_t>(row) * width + column, columns, 0.0F);
    }
    for (const Chunk& chunk : routing_.chunks()) {
      const Weights& expert = expert_of(chunk);
      const ChunkProduct down{expert.down, expert.down_bias, down_inputs(chunk), chunk.rows,
                              output};
      down.for_each_panel(kernels_, run, [&](const float* sums, const PanelOutput& target) {
        kernels_.add_weighted(sums, routing_.rows_of(chunk), target);
      });
    }
  });
}

void ExpertRunner::run(ExpertsId id, const ProductInput& input, int width, float* output,
                       ExpertPager* pager) {
  layer_ = &layers_[static_cast<int>(id)];
  routing_.route(scores_, input.rows, layer_->rules, layer_->first,
                 static_cast<int>(layer_->held.size()), pool_);
  if (routing_.slots() == 0) {
    std::fill_n(output, static_cast<size_t>(input.rows) * width, 0.0F);
    return;
  }
  if (pager != nullptr) {
    for_each_pass([](const PackedMatrix& weights, int) { ExpertPager::read_ahead(weights); });
    for_each_pass([&](const PackedMatrix& weights, int) { pager->check(weights); });
  }
  for_each_row(pool_, input.rows, [&](int row, int worker) {
    distribute_row(preparer_.normalised(input, row, width, worker), row, worker);
  });
  multiply_inner();
  prepare_inner();
  add_outputs(input.rows, width, output);
}

}  // namespace tokenmill::cpu
