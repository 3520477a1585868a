#include "backend/cuda/cuda_backend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>

#include "backend/accelerator.h"
#include "backend/cuda/draw_queue.h"
#include "backend/cuda/expert_layers.h"
#include "backend/cuda/kv_pages.h"
#include "backend/cuda/recurrent_states.h"
#include "backend/cuda/row_packer.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace tokenmill::cuda {
namespace {

/// Keeps every grid within its limits.
constexpr int kMostStepRows = 1 << 15;

static_assert(kMaxLinearOutputs <= kMaxFinishedOutputs);

Nonlinearity nonlinearity_of(Activation activation) {
  if (activation == Activation::none) return Nonlinearity::none;
  return activation == Activation::silu ? Nonlinearity::silu : Nonlinearity::gelu_tanh;
}

[[noreturn]] void fail_without(std::string_view op) {
  fail("--device cuda has no {}; use --device cpu", op);
}

void require_op(bool has_it, std::string_view op, int asked) {
  if (has_it) return;
  fail("--device cuda has no {}, and the model needs {}; use --device cpu", op, asked);
}

class CudaBackend : public Backend, public Accelerator {
 public:
  CudaBackend(const BackendOptions& options, ThreadPool& pool)
      : options_(options),
        pool_(pool),
        gpu_(options.gpu),
        queue_(gpu_, options),
        batch_upload_(gpu_, queue_),
        draws_(gpu_, queue_) {}

  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;
  ~CudaBackend() override { gpu_.drain(); }

  Accelerator* accelerator() override { return this; }

  void require_ops(const AttentionShape& shape, const ExpertShape& experts,
                   std::span<const std::string_view> host_ops) const override {
    if (!host_ops.empty()) fail_without(host_ops[0]);
    const RecurrentShape& delta = shape.recurrent;
    require_op(shape.head_dim <= kMaxHeadDim, "attention for heads wider than 256", shape.head_dim);
    require_op(experts.chosen <= kMaxChosenExperts, "routing to more than 32 experts",
               experts.chosen);
    require_op(experts.count <= kMaxHeldExperts, "routing among more than 4096 experts",
               experts.count);
    require_op(delta.value_dim <= kMaxThreads &&
                   recurrence_shared_bytes(delta.key_dim, delta.value_dim) <= kMaxSharedBytes,
               "delta rule for heads with more than about 24000 values of state",
               delta.key_dim * delta.value_dim);
    query_width_ = shape.heads * shape.head_dim;
    delta_ = delta;
  }

  void load_matrices(std::span<const MatrixSource> sources,
                     const std::optional<WeightCacheFile>& /*cache*/) override {
    matrices_.emplace(sources, gpu_, pool_);
    products_.emplace(gpu_, queue_, *matrices_, !options_.gpu.batch_invariant);
    experts_.emplace(gpu_, queue_, *matrices_, *products_);
    for (const Matrix& each : matrices_->all()) tallest_ = std::max(tallest_, each.outputs);
  }

  VectorId load_vector(std::span<const float> values) override {
    vectors_.push_back(
        {gpu_.copy_of(values.data(), values.size()), static_cast<int>(values.size())});
    return static_cast<VectorId>(vectors_.size() - 1);
  }

  size_t matrix_bytes(const MatrixSource& source) const override {
    return stored_bytes(layout_of(source));
  }

  size_t kv_block_bytes(const AttentionShape& shape) const override {
    return KvPages::block_bytes(shape, options_.kv_type);
  }

  int state_blocks(const AttentionShape& shape) const override {
    return static_cast<int>(
        ceil_div(shape.recurrent_layers * RecurrentStates::layer_bytes(shape.recurrent),
                 kv_block_bytes(shape)));
  }

  ExpertsId group_experts(const ExpertSet& experts) override { return experts_->add(experts); }

  size_t scratch_bytes(int rows) const override {
    return products_->scratch_bytes(rows) + experts_->scratch_bytes(rows) +
           DrawQueue::scratch_bytes(rows, tallest_) + KvPages::scratch_bytes(rows, query_width_) +
           RecurrentStates::scratch_bytes(delta_, rows);
  }

  void reserve_scratch(int rows) override {
    if (rows > kMostStepRows) {
      fail<UsageError>("--max-num-batched-tokens is {}, and --device cuda takes at most {}", rows,
                       kMostStepRows);
    }
    queue_.finish();
    max_rows_ = rows;
    products_->reserve(rows);
    experts_->reserve(rows);
    draws_.reserve(rows, tallest_);
  }

  BufferId allocate_buffer(int rows, int width) override {
    buffers_.push_back({gpu_.allocate<float>(static_cast<size_t>(rows) * width), width});
    return static_cast<BufferId>(buffers_.size() - 1);
  }

  KvCacheId allocate_kv_cache(const AttentionShape& shape, int blocks, int context) override {
    Cache& made = caches_.emplace_back(
        Cache{KvPages(shape, options_.kv_type, {max_rows_, blocks, context}, gpu_, queue_)});
    if (shape.recurrent_layers > 0) {
      made.states.emplace(shape.recurrent, made.pages.blocks(), kv_block_bytes(shape), max_rows_,
                          gpu_, queue_);
    }
    return static_cast<KvCacheId>(caches_.size() - 1);
  }

  void begin_step(const Batch& batch) override {
    queue_.submit();
    draws_.clear();
    queue_.set_decoding(batch.tokens.size() == batch.logit_rows.size());
    batch_.send(batch, batch_upload_);
  }

  void embed(MatrixId table, BufferId output) override { look_up(table, output, false); }
  void add_positions(MatrixId table, BufferId output) override { look_up(table, output, true); }

  void scale(BufferId id, int rows, float factor, float softcap) override {
    if (rows == 0) return;
    queue_.begin_op("scale");
    const int threads = std::min(256, round_up(width(id), kWarp));
    queue_.launch(scale_kernel(), {padded_rows(rows), ceil_div(width(id), threads), 1, threads},
                  {address(id), queue_.count(rows), width(id), factor, softcap});
  }

  void add(const LinearInput& input, float factor, BufferId output) override {
    if (input.rows == 0) return;
    queue_.begin_op(input.label);
    queue_.launch(add_kernel(),
                  {padded_rows(input.rows), 1, 1, row_threads(width(output)), kReductionBytes},
                  {normed(input), address(output), queue_.count(input.rows), factor});
  }

  void compute_rotations(VectorId frequencies, float magnitude, BufferId output) override {
    queue_.begin_op("rotate and store");
    queue_.launch(rotations_kernel(), {padded_rows(rows()), 1, 1, kWarp},
                  {values(frequencies), batch_.rows, address(output), queue_.count(rows()),
                   vectors_[static_cast<int>(frequencies)].width, magnitude});
  }

  void linear(const LinearInput& input, std::span<const LinearOutput> outputs) override {
    std::array<Product, kMaxLinearOutputs> products{};
    std::ranges::transform(outputs, products.begin(), [&](const LinearOutput& output) {
      return product(output.linear, address(output.buffer), output.accumulate, output.activation);
    });
    multiply(input, std::span(products).first(outputs.size()));
  }

  void gated_linear(const LinearInput& input, const GatedLinear& weights,
                    BufferId output) override {
    std::array products = {product(weights.gate, address(output), false, weights.activation),
                           product(weights.up)};
    products[1].is_factor = true;
    multiply(input, products);
  }

  // require_ops() has refused the models that need these.
  void linear_by_head(const HeadLinear& /*product*/, int /*rows*/, BufferId /*output*/) override {
    fail_without("products by head");
  }
  void map_rows(const RowMap& /*map*/, int /*rows*/) override { fail_without("maps of rows"); }
  void state_space(const StateSpace& /*layer*/, BufferId /*output*/) override {
    fail_without("Mamba-2");
  }
  void convolve(const Convolution& /*layer*/, BufferId /*output*/) override {
    fail_without("short convolution");
  }

  void mix_experts(const LinearInput& input, const Router& router, ExpertsId experts,
                   BufferId output) override {
    if (input.rows == 0) return;
    queue_.begin_op(input.label);
    experts_->mix(normed(input), input.rows, product(router.linear), experts, address(output));
  }

  void delta_rule(const DeltaRule& layer, BufferId output) override {
    queue_.begin_op("delta rule");
    cache(layer.cache)
        .states->advance(batch_, layer.layer,
                         {.channels = address(layer.channels),
                          .gates = address(layer.gates),
                          .strengths = address(layer.strengths),
                          .decays = address(layer.decays),
                          .decay_rates = values(layer.decay_rates),
                          .decay_biases = values(layer.decay_biases),
                          .convolution = values(layer.convolution),
                          .norm = values(layer.output_norm.weight),
                          .output = address(output),
                          .epsilon = layer.output_norm.epsilon});
  }

  void rotate_and_store(const Attention& attention) override {
    queue_.begin_op("rotate and store");
    const CacheView view = view_of(attention);
    const int pairs = attention.rotated_pairs.value_or(view.head_dim / 2);
    const auto heads = [&](BufferId buffer, const std::optional<Norm>& norm) {
      return RotatedHeads{address(buffer), norm ? values(norm->weight) : nullptr,
                          norm ? norm->epsilon : 0};
    };
    const int runs = ceil_div(view.heads + view.kv_heads, kRotateThreads / kWarp);
    queue_.launch(
        rotate_kernel(), {padded_rows(rows()), runs, 1, kRotateThreads},
        {view, heads(attention.queries, attention.query_norm),
         heads(attention.keys, attention.key_norm), address(attention.values),
         address(attention.rotations), queue_.count(rows()), width(attention.rotations), pairs});
  }

  void attend(const Attention& attention, bool /*logit_rows_only*/, BufferId output) override {
    const CacheView view = view_of(attention);
    if (options_.profile != nullptr) begin_attention(view, attention.window);
    const float plain_scale = 1 / std::sqrt(static_cast<float>(view.head_dim));
    const float factor = attention.scale != 0 ? attention.scale : plain_scale;
    const float cap = attention.softcap;
    cache(attention.cache)
        .pages.attend(batch_, {.cache = view,
                               .gates = attention.gates ? address(*attention.gates) : nullptr,
                               .output = address(output),
                               .window = attention.window,
                               .scale = cap != 0 ? factor / cap : factor * kLog2E,
                               .cap = cap * kLog2E});
  }

  void keep_logit_rows(BufferId id) override {
    const std::vector<int32_t>& kept = batch_.host->logit_rows;
    const auto count = static_cast<int32_t>(kept.size());
    int32_t first = 0;
    while (first < count && kept[first] == first) ++first;
    if (first == count) return;
    queue_.launch(keep_rows_kernel(), {ceil_div(width(id), kWarp), 1, 1, kWarp},
                  {address(id), batch_.logit_rows, width(id), first, count});
  }

  std::span<float> read(BufferId id, int rows) override {
    queue_.finish();
    const size_t count = static_cast<size_t>(rows) * width(id);
    if (count > read_.size()) read_.resize(count);
    gpu_.read(read_.data(), address(id), count * sizeof(float));
    return std::span(read_).first(count);
  }

  void write(BufferId id, std::span<const float> source) override {
    queue_.submit();
    gpu_.write(address(id), source.data(), source.size_bytes());
  }

  size_t available_bytes() const override { return gpu_.available_bytes(); }
  float* address(BufferId id) const override { return buffers_[static_cast<int>(id)].values.get(); }

  void* submit() override {
    queue_.submit();
    return gpu_.stream();
  }

  void queue_draws(BufferId logits, const Draws& draws) override {
    draws_.add(address(logits), width(logits), draws);
  }

  std::span<const Drawn> wait_for_draws() override { return draws_.wait(); }

 private:
  struct Floats {
    DeviceArray<float> values;
    int width;
  };

  struct Cache {
    KvPages pages;
    std::optional<RecurrentStates> states;
  };

  int rows() const { return batch_.host->rows(); }
  int width(BufferId id) const { return buffers_[static_cast<int>(id)].width; }
  Cache& cache(KvCacheId id) { return caches_[static_cast<int>(id)]; }

  const float* values(std::optional<VectorId> id) const {
    return id ? vectors_[static_cast<int>(*id)].values.get() : nullptr;
  }

  CacheView view_of(const Attention& attention) {
    return cache(attention.cache).pages.view(batch_, attention.layer, attention.group);
  }

  NormedRows normed(const LinearInput& input) const {
    const int columns = width(input.buffer);
    const float* first = address(input.buffer) + static_cast<size_t>(input.first_row) * columns;
    if (!input.norm) return {.values = first, .width = columns};
    return {first, values(input.norm->weight), values(input.norm->bias), columns,
            input.norm->epsilon};
  }

  Product product(const Linear& linear, float* output = nullptr, bool accumulate = false,
                  Activation activation = Activation::none) const {
    return {&(*matrices_)[linear.weight], values(linear.bias), output, accumulate,
            nonlinearity_of(activation)};
  }

  void multiply(const LinearInput& input, std::span<const Product> products) {
    if (input.rows == 0) return;
    double bytes = 0;
    double weights = 0;
    for (const Product& each : products) {
      bytes += static_cast<double>(stored_bytes(each.matrix->view));
      weights += 1.0 * each.matrix->outputs * each.matrix->inputs;
    }
    queue_.begin_op(input.label, bytes, 2 * weights * input.rows);
    products_->run(normed(input), input.rows, products);
  }

  void look_up(MatrixId table, BufferId output, bool adds_positions) {
    queue_.begin_op("embed");
    const Matrix& matrix = (*matrices_)[table];
    queue_.launch(look_up_kernel(), {padded_rows(rows()), 1, 1, row_threads(matrix.inputs)},
                  {matrix.view, matrix.order, batch_.rows, address(output), queue_.count(rows()),
                   matrix.inputs, adds_positions ? 1 : 0});
  }

  void begin_attention(const CacheView& view, int window) {
    const Batch& batch = *batch_.host;
    const auto seen = [&](int row) {
      return window == 0 ? batch.positions[row] + 1 : std::min(window, batch.positions[row] + 1);
    };
    double read = 0;
    double scored = 0;
    for (const Batch::Sequence& sequence : batch.sequences) {
      read += seen(sequence.first_row + sequence.row_count - 1);
    }
    for (int row = 0; row < rows(); ++row) scored += seen(row);
    queue_.begin_op("attention",
                    read / kPageTokens * view.kv_heads * page_bytes(view.padded_dim, view.is_int8),
                    4 * scored * view.heads * view.head_dim);
  }

  BackendOptions options_;
  ThreadPool& pool_;
  Gpu gpu_;
  CommandQueue queue_;
  Upload batch_upload_;
  DeviceBatch batch_;
  DrawQueue draws_;
  std::optional<Matrices> matrices_;
  std::optional<Products> products_;
  std::optional<ExpertLayers> experts_;
  std::vector<Floats> vectors_;
  std::vector<Floats> buffers_;
  std::deque<Cache> caches_;
  std::vector<float> read_;
  int tallest_ = 0;  ///< No vocabulary is larger.
  int max_rows_ = 0;
  // scratch_bytes() is asked before any cache exists, so these come from require_ops().
  mutable size_t query_width_ = 0;
  mutable RecurrentShape delta_;
};

}  // namespace
}  // namespace tokenmill::cuda

namespace tokenmill {

void require_cuda_build() {}

std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& options, ThreadPool& pool) {
  return std::make_unique<cuda::CudaBackend>(options, pool);
}

}  // namespace tokenmill
