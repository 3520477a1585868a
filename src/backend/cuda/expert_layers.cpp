#include "backend/cuda/expert_layers.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/error.h"

namespace tokenmill::cuda {

ExpertLayers::Role ExpertLayers::collect(std::span<const Expert> experts,
                                         MatrixId Expert::* role) const {
  if (experts.empty()) return {};
  const Matrix& first = matrices_[experts.front().*role];
  std::vector<MatrixView> views;
  for (const Expert& expert : experts) {
    const Matrix& matrix = matrices_[expert.*role];
    if (matrix.order != nullptr) {
      fail("--device cuda has no product for experts with act-order (desc_act); use --device cpu");
    }
    if (matrix.view.format != first.view.format) {
      fail("--device cuda needs a layer's experts to have one weight type; use --device cpu");
    }
    views.push_back(matrix.view);
  }
  return {first, gpu_.copy_of(views.data(), views.size())};
}

ExpertsId ExpertLayers::add(const ExpertSet& experts) {
  const Layer& layer = layers_.emplace_back(
      Layer{experts.shape, experts.first, static_cast<int>(experts.held.size()),
            collect(experts.held, &Expert::gate), collect(experts.held, &Expert::up),
            collect(experts.held, &Expert::down)});
  experts_ = std::max<size_t>(experts_, layer.shape.count);
  chosen_ = std::max<size_t>(chosen_, layer.shape.chosen);
  hidden_ = std::max<size_t>(hidden_, layer.gate.first.view.inputs);
  inner_ = std::max<size_t>(inner_, layer.down.first.view.inputs);
  return static_cast<ExpertsId>(layers_.size() - 1);
}

size_t ExpertLayers::scratch_bytes(int rows) const {
  const size_t per_choice = 2 * std::max(hidden_, inner_) + 4 * std::max(hidden_, 2 * inner_) +
                            4 * inner_ + sizeof(ExpertChoice) + sizeof(ExpertTile) + 8;
  return padded_rows(rows) * (4 * experts_ + chosen_ * per_choice);
}

void ExpertLayers::reserve(int rows) {
  if (layers_.empty()) return;
  const size_t choices = padded_rows(rows) * chosen_;
  logits_ = gpu_.allocate<float>(rows * experts_);
  choices_ = gpu_.allocate<ExpertChoice>(choices);
  sorted_ = gpu_.allocate<int32_t>(choices);
  tiles_ = gpu_.allocate<ExpertTile>(choices);
  tile_count_ = gpu_.allocate<int32_t>(1);
  staged_ = gpu_.allocate<uint16_t>(choices * std::max(hidden_, inner_));
  scales_ = gpu_.allocate<float>(choices);
  sums_ = gpu_.allocate<float>(choices * std::max(hidden_, 2 * inner_));
  activated_ = gpu_.allocate<float>(choices * inner_);
}

ExpertLayers::Pass ExpertLayers::route(const Layer& layer, const NormedRows& input, int rows,
                                       Product router) {
  // A last bit of difference could send a row to another expert.
  router.is_router = true;
  router.output = logits_.get();
  products_.run(input, rows, std::array{router});
  const ExpertShape& shape = layer.shape;
  queue_.launch(choose_kernel(), {padded_rows(rows), 1, 1, kWarp},
                {logits_.get(), choices_.get(), queue_.count(rows), shape.normalize ? 1 : 0,
                 shape.count, shape.chosen, layer.first, layer.held});
  if (layer.held == 0) return {};

  const int choices = padded_rows(rows) * shape.chosen;
  const bool large = choices > shape.count * product_tile(false).rows;
  const int tile_rows = product_tile(large).rows;
  queue_.launch(sort_choices_kernel(), {1, 1, 1, 256, 8 * layer.held},
                {choices_.get(), queue_.count(rows * shape.chosen), sorted_.get(), tiles_.get(),
                 tile_count_.get(), layer.held, tile_rows});
  return {large, std::min(choices, choices / tile_rows + layer.held)};
}

Term ExpertLayers::multiply(const Role& role, const Pass& pass, int choices_per_input,
                            float* sums) {
  const MatrixView& view = role.first.view;
  queue_.launch(
      product_kernel(view.format, pass.large), product_launch(view, pass.large, pass.tiles, 1),
      {view,
       staged_.get(),
       sums,
       tile_count_.get(),
       view.inputs / kInputStep,
       0,
       {role.views.get(), tiles_.get(), sorted_.get(), scales_.get(), choices_per_input}});
  return {.sums = sums, .row_stride = view.outputs, .splits = 1};
}

void ExpertLayers::mix(const NormedRows& input, int rows, Product router, ExpertsId id,
                       float* output) {
  const Layer& layer = layers_[static_cast<int>(id)];
  const Pass pass = route(layer, input, rows, router);
  const int chosen = layer.shape.chosen;
  const int padded = padded_rows(rows);
  if (layer.held > 0) {
    const Matrix& gate = layer.gate.first;
    queue_stage(
        queue_,
        {input, nullptr, staged_.get(), scales_.get(), queue_.count(rows), gate.view.inputs},
        padded);
    const size_t gate_floats = static_cast<size_t>(padded) * chosen * gate.view.outputs;
    const FinishedOutput inner{
        .term = multiply(layer.gate, pass, chosen, sums_.get()),
        .factor = multiply(layer.up, pass, chosen, sums_.get() + gate_floats),
        .values = activated_.get(),
        .width = gate.outputs,
        .activation = Activation::silu};
    const StageArgs stage{{.values = activated_.get(), .width = gate.outputs},
                          nullptr,
                          staged_.get(),
                          scales_.get(),
                          queue_.count(rows * chosen),
                          layer.down.first.view.inputs};
    queue_.launch(finish_and_stage_kernel(),
                  {padded * chosen, 1, 1, row_threads(gate.outputs), kReductionBytes},
                  {inner, stage});
    multiply(layer.down, pass, 1, sums_.get());
  }
  const int threads = std::min(256, round_up(input.width, kWarp));
  queue_.launch(combine_kernel(), {padded, ceil_div(input.width, threads), 1, threads},
                {choices_.get(), sums_.get(), output, queue_.count(rows),
                 layer.down.first.view.outputs, input.width, chosen});
}

}  // namespace tokenmill::cuda
