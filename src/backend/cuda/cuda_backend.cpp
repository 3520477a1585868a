#include "backend/cuda/cuda_backend.h"

#include <algorithm>
#include <deque>

#include "backend/cuda/adapted_ops.h"
#include "backend/cuda/attention_ops.h"
#include "backend/cuda/cuda_accelerator.h"
#include "backend/cuda/expert_layers.h"
#include "backend/cuda/head_products.h"
#include "backend/cuda/linear_ops.h"
#include "backend/cuda/recurrent_states.h"
#include "backend/cuda/row_maps.h"
#include "backend/cuda/row_ops.h"
#include "backend/cuda/row_packer.h"
#include "backend/cuda/self_check/self_check.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace tokenmill::cuda {
namespace {

/// Keeps every grid within its limits.
constexpr int kMostStepRows = 1 << 15;

class CudaBackend : public Backend {
 public:
  CudaBackend(const BackendOptions& options, ThreadPool& pool) : pool_(pool), context_(options) {}

  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;
  ~CudaBackend() override { context_.gpu.drain(); }

  Accelerator* accelerator() override { return &accelerator_; }

  void require_ops(const AttentionShape& shape, const ExpertShape& experts) const override {
    needs_ = {shape, experts};
    AttentionOps::require(shape);
    ExpertLayers::require(experts);
    RecurrentStates::require(shape.recurrent);
    shape_ = shape;
  }

  void load_matrices(std::span<const MatrixSource> sources,
                     const std::optional<WeightCacheFile>& /*cache*/) override {
    if (needs_) check_fast_paths(*needs_, sources, context_.options, pool_);
    linear_.emplace(context_, sources, pool_);
    adapted_.emplace(context_, *linear_);
    experts_.emplace(context_, *linear_);
    for (const Matrix& each : linear_->matrices().all()) {
      tallest_ = std::max(tallest_, each.outputs);
    }
  }

  VectorId load_vector(std::span<const float> values) override {
    return context_.buffers.load_vector(values);
  }

  size_t matrix_bytes(const MatrixSource& source) const override {
    return stored_bytes(layout_of(source));
  }

  size_t kv_block_bytes(const AttentionShape& shape) const override {
    return attention_.block_bytes(shape);
  }

  int state_blocks(const AttentionShape& shape) const override {
    return static_cast<int>(
        ceil_div(shape.recurrent_layers * RecurrentStates::layer_bytes(shape.recurrent),
                 kv_block_bytes(shape)));
  }

  ExpertsId group_experts(const ExpertSet& experts) override { return experts_->add(experts); }

  size_t scratch_bytes(int rows) const override {
    return linear_->scratch_bytes(rows) + experts_->scratch_bytes(rows) +
           CudaAccelerator::scratch_bytes(rows, tallest_) + attention_.scratch_bytes(shape_, rows) +
           HeadProducts::scratch_bytes(shape_, rows) +
           RecurrentStates::scratch_bytes(shape_.recurrent, rows);
  }

  void reserve_scratch(int rows) override {
    if (rows > kMostStepRows) {
      fail<UsageError>("--max-num-batched-tokens is {}, and --device cuda takes at most {}", rows,
                       kMostStepRows);
    }
    context_.queue.finish();
    max_rows_ = rows;
    linear_->reserve(rows);
    adapted_->reserve(rows);
    experts_->reserve(rows);
    head_products_.reserve(rows);
    accelerator_.reserve(rows, tallest_);
  }

  BufferId allocate_buffer(int rows, int width) override {
    return context_.buffers.allocate(rows, width);
  }

  KvCacheId allocate_kv_cache(const AttentionShape& shape, int blocks, int context) override {
    char* memory = attention_.allocate(shape, {max_rows_, blocks, context});
    std::optional<RecurrentStates>& made = states_.emplace_back();
    if (shape.recurrent_layers > 0) {
      made.emplace(context_, shape.recurrent, memory, kv_block_bytes(shape), max_rows_);
    }
    return static_cast<KvCacheId>(states_.size() - 1);
  }

  void begin_step(const Batch& batch) override {
    accelerator_.begin_step(batch);
    adapt_rows(batch.adapters);
  }

  bool takes_adapters() const override { return true; }

  void adapt_rows(std::span<const Adapter* const> adapters) override {
    adapted_->adapt_rows(adapters);
  }

  void embed(MatrixId table, BufferId output) override { adapted_->embed(table, output); }

  void add_positions(MatrixId table, BufferId output) override {
    linear_->look_up(table, output, true);
  }

  void scale(BufferId id, int rows, float factor, float softcap) override {
    queue_scale(context_, id, rows, factor, softcap);
  }

  void add(const LinearInput& input, float factor, BufferId output) override {
    queue_add(context_, input, factor, output);
  }

  void compute_rotations(VectorId frequencies, float magnitude, BufferId output) override {
    queue_rotations(context_, frequencies, magnitude, output);
  }

  void linear(const LinearInput& input, std::span<const LinearOutput> outputs) override {
    adapted_->linear(input, outputs);
  }

  void gated_linear(const LinearInput& input, const GatedLinear& weights,
                    BufferId output) override {
    adapted_->gated_linear(input, weights, output);
  }

  void linear_by_head(const HeadLinear& product, int rows, BufferId output) override {
    head_products_.multiply(product, linear_->matrices()[product.weight], rows, output);
  }

  void map_rows(const RowMap& map, int rows) override { queue_map(context_, map, rows); }

  void mix_experts(const LinearInput& input, const Router& router, ExpertsId experts,
                   BufferId output) override {
    experts_->mix(input, router, experts, output);
  }

  void delta_rule(const DeltaRule& layer, BufferId output) override {
    states(layer.cache).delta_rule(layer, output);
  }

  void state_space(const StateSpace& layer, BufferId output) override {
    states(layer.convolution.cache).state_space(layer, output);
  }

  void convolve(const Convolution& layer, BufferId output) override {
    states(layer.cache).convolve(layer, output);
  }

  void rotate_and_store(const Attention& attention) override {
    attention_.rotate_and_store(attention);
  }

  void attend(const Attention& attention, bool logit_rows_only, BufferId output) override {
    attention_.attend(attention, logit_rows_only, output);
  }

  void keep_logit_rows(BufferId id) override { queue_keep_logit_rows(context_, id); }

  std::span<float> read(BufferId id, int rows) override {
    context_.queue.finish();
    const size_t count = static_cast<size_t>(rows) * context_.buffers.width(id);
    if (count > read_.size()) read_.resize(count);
    context_.gpu.read(read_.data(), context_.buffers.address(id), count * sizeof(float));
    return std::span(read_).first(count);
  }

  void write(BufferId id, std::span<const float> source) override {
    context_.queue.submit();
    context_.gpu.write(context_.buffers.address(id), source.data(), source.size_bytes());
  }

 private:
  RecurrentStates& states(KvCacheId id) { return *states_[static_cast<int>(id)]; }

  ThreadPool& pool_;
  /// Only a model states any, so the back ends that check them do not check in turn.
  mutable std::optional<ModelNeeds> needs_;
  Context context_;
  CudaAccelerator accelerator_{context_};
  AttentionOps attention_{context_};
  HeadProducts head_products_{context_};
  std::optional<LinearOps> linear_;
  std::optional<AdaptedOps> adapted_;
  std::optional<ExpertLayers> experts_;
  std::deque<std::optional<RecurrentStates>> states_;  ///< For each cache.
  std::vector<float> read_;
  int tallest_ = 0;  ///< No vocabulary is larger.
  int max_rows_ = 0;
  /// scratch_bytes() is asked before any cache exists, so this comes from require_ops().
  mutable AttentionShape shape_{};
};

}  // namespace
}  // namespace tokenmill::cuda

namespace tokenmill {

void require_cuda_build() {}

std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& options, ThreadPool& pool) {
  return std::make_unique<cuda::CudaBackend>(options, pool);
}

}  // namespace tokenmill
