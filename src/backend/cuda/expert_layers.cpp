#include "backend/cuda/expert_layers.h"

#include <algorithm>
#include <array>

#include "backend/cuda/refusals.h"
#include "base/arithmetic.h"

namespace tokenmill::cuda {

static_assert(kMaxExpertGroups <= 2 * kWarp);

void ExpertLayers::require(const ExpertShape& shape) {
  require_op(shape.chosen <= kMaxChosenExperts, "routing to more than 32 experts", shape.chosen);
  require_op(shape.count <= kMaxHeldExperts, "routing among more than 4096 experts", shape.count);
}

ExpertLayers::Role ExpertLayers::collect(std::span<const Expert> experts, MatrixId Expert::* weight,
                                         Bias Expert::* bias) const {
  if (experts.empty()) return {};
  const Gpu& gpu = context_.gpu;
  const Matrix& first = linear_.matrices()[experts.front().*weight];
  std::vector<MatrixView> views;
  std::vector<float> biases;
  for (const Expert& expert : experts) {
    const Matrix& matrix = linear_.matrices()[expert.*weight];
    if (matrix.order != nullptr) fail_without("product for experts with act-order (desc_act)");
    if (matrix.view.format != first.view.format) {
      fail("--device cuda needs a layer's experts to have one weight type; use --device cpu");
    }
    if (expert.*bias) {
      biases.resize(experts.size() * first.view.outputs);
      gpu.read(&biases[views.size() * first.view.outputs], context_.buffers.values(expert.*bias),
               sizeof(float) * first.outputs);
    }
    views.push_back(matrix.view);
  }
  return {first, gpu.copy_of(views.data(), views.size()),
          biases.empty() ? nullptr : gpu.copy_of(biases.data(), biases.size())};
}

ExpertsId ExpertLayers::add(const ExpertSet& experts) {
  const Buffers& buffers = context_.buffers;
  const Layer& layer = layers_.emplace_back(
      Layer{experts.shape, experts.first, static_cast<int>(experts.held.size()),
            buffers.values(experts.selection_bias), buffers.values(experts.scales),
            experts.shape.gated ? collect(experts.held, &Expert::gate, &Expert::gate_bias) : Role{},
            collect(experts.held, &Expert::up, &Expert::up_bias),
            collect(experts.held, &Expert::down, &Expert::down_bias)});
  experts_ = std::max<size_t>(experts_, layer.shape.count);
  chosen_ = std::max<size_t>(chosen_, layer.shape.chosen);
  hidden_ = std::max<size_t>(hidden_, layer.up.first.view.inputs);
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
  const Gpu& gpu = context_.gpu;
  const size_t choices = padded_rows(rows) * chosen_;
  logits_ = gpu.allocate<float>(rows * experts_);
  choices_ = gpu.allocate<ExpertChoice>(choices);
  sorted_ = gpu.allocate<int32_t>(choices);
  tiles_ = gpu.allocate<ExpertTile>(choices);
  tile_count_ = gpu.allocate<int32_t>(1);
  staged_ = gpu.allocate<uint16_t>(choices * std::max(hidden_, inner_));
  scales_ = gpu.allocate<float>(choices);
  sums_ = gpu.allocate<float>(choices * std::max(hidden_, 2 * inner_));
  activated_ = gpu.allocate<float>(choices * inner_);
}

void ExpertLayers::choose(const Layer& layer, const LinearInput& input, const Linear& router) {
  CommandQueue& queue = context_.queue;
  Product product = linear_.product(router, logits_.get());
  // A small error could send a row to another expert.
  product.is_router = true;
  linear_.products().run(context_.buffers.normed(input), input.rows, std::array{product});
  const ExpertShape& shape = layer.shape;
  queue.launch(choose_kernel(), {padded_rows(input.rows), 1, 1, kWarp, 4 * shape.count},
               {logits_.get(), layer.selection_bias, layer.scales, choices_.get(),
                queue.count(input.rows), shape.scoring == ExpertShape::Scoring::sigmoid ? 1 : 0,
                shape.normalize ? 1 : 0, shape.logit_scale, shape.weight_scale, shape.count,
                shape.chosen, shape.groups, shape.chosen_groups, layer.first, layer.held});
}

ExpertLayers::Pass ExpertLayers::sort(const Layer& layer, int rows) {
  CommandQueue& queue = context_.queue;
  const int choices = padded_rows(rows) * layer.shape.chosen;
  const bool large = choices > layer.shape.count * product_tile(false).rows;
  const int tile_rows = product_tile(large).rows;
  queue.launch(sort_choices_kernel(), {1, 1, 1, 256, 8 * layer.held},
               {choices_.get(), queue.count(rows * layer.shape.chosen), sorted_.get(), tiles_.get(),
                tile_count_.get(), layer.held, tile_rows});
  return {large, std::min(choices, choices / tile_rows + layer.held)};
}

Term ExpertLayers::multiply(const Role& role, const Pass& pass, int choices_per_input,
                            float* sums) {
  const MatrixView& view = role.first.view;
  context_.queue.launch(product_kernel(view.format, pass.large),
                        product_launch(view, pass.large, pass.tiles, 1),
                        {view,
                         staged_.get(),
                         sums,
                         tile_count_.get(),
                         view.inputs / kInputStep,
                         0,
                         {role.views.get(), tiles_.get(), sorted_.get(), scales_.get(),
                          choices_per_input, role.biases.get()}});
  return {.sums = sums, .row_stride = view.outputs, .splits = 1};
}

void ExpertLayers::run_experts(const Layer& layer, const LinearInput& input) {
  CommandQueue& queue = context_.queue;
  const Pass pass = sort(layer, input.rows);
  const int chosen = layer.shape.chosen;
  const int padded = padded_rows(input.rows);
  const Matrix& up = layer.up.first;
  queue_stage(queue,
              {context_.buffers.normed(input), nullptr, staged_.get(), scales_.get(),
               queue.count(input.rows), up.view.inputs},
              padded);
  FinishedOutput inner{.term = multiply(layer.up, pass, chosen, sums_.get()),
                       .values = activated_.get(),
                       .width = up.outputs,
                       .activation = layer.shape.activation,
                       .is_read_once = true};
  if (layer.shape.gated) {
    inner.factor = inner.term;
    inner.term = multiply(layer.gate, pass, chosen,
                          sums_.get() + static_cast<size_t>(padded) * chosen * up.view.outputs);
  }
  const int32_t* choices = queue.count(input.rows * chosen);
  // The two become one launch.
  queue.launch(finish_kernel(), {padded * chosen, 1, 1, row_threads(up.outputs)},
               {{inner}, choices});
  queue_stage(queue,
              {{.values = activated_.get(), .width = up.outputs},
               nullptr,
               staged_.get(),
               scales_.get(),
               choices,
               layer.down.first.view.inputs},
              padded * chosen, true);
  multiply(layer.down, pass, 1, sums_.get());
}

void ExpertLayers::mix(const LinearInput& input, const Router& router, ExpertsId id,
                       BufferId output) {
  if (input.rows == 0) return;
  CommandQueue& queue = context_.queue;
  queue.begin_op(input.label);
  const Layer& layer = layers_[static_cast<int>(id)];
  choose(layer, router.input.value_or(input), router.linear);
  if (layer.held > 0) run_experts(layer, input);
  const int width = context_.buffers.width(output);
  const int threads = std::min(256, round_up(width, kWarp));
  queue.launch(combine_kernel(), {padded_rows(input.rows), ceil_div(width, threads), 1, threads},
               {choices_.get(), sums_.get(), context_.buffers.address(output),
                queue.count(input.rows), layer.down.first.view.outputs, width, layer.shape.chosen});
}

}  // namespace tokenmill::cuda
