#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/experts.h"
#include "backend/cpu/head_products.h"
#include "backend/cpu/linear.h"
#include "backend/cpu/pack.h"
#include "backend/cpu/paged_attention.h"
#include "backend/cpu/recurrent_states.h"
#include "backend/cpu/weight_cache.h"
#include "backend/host_backend.h"
#include "backend/profile.h"
#include "formats/config_rules.h"

namespace tokenmill::cpu {
namespace {

class CpuBackend : public HostBackend {
 public:
  CpuBackend(const Kernels& kernels, const BackendOptions& options, ThreadPool& pool)
      : kernels_(kernels),
        options_(options),
        pool_(pool),
        preparer_(kernels),
        terms_(kernels, pool.size()),
        products_(kernels, preparer_, terms_, pool),
        head_products_(kernels, preparer_, pool),
        experts_(kernels, preparer_, pool) {}

  std::string arithmetic() const override {
    return std::string(kernels_.name) + " KV " + std::to_string(static_cast<int>(options_.kv_type));
  }

  void load_matrices(std::span<const MatrixSource> sources,
                     const std::optional<WeightCacheFile>& cache) override {
    weights_ = load_packed_weights(sources, cache, kernels_, pool_);
  }

  bool pages_experts() const override { return weights_->pager.has_value(); }

  size_t matrix_bytes(const MatrixSource& source) const override {
    return packed_shape(source).bytes();
  }

  size_t kv_block_bytes(const AttentionShape& shape) const override {
    return std::max(PagedAttention::block_bytes(shape, options_.kv_type),
                    StateLayout::least_block_bytes(shape));
  }

  int state_blocks(const AttentionShape& shape) const override {
    return shape.recurrent_layers > 0 ? StateLayout(shape, kv_block_bytes(shape)).blocks() : 0;
  }

  ExpertsId group_experts(const ExpertSet& experts) override {
    return experts_.add(experts, weights_->matrices,
                        [this](const std::optional<VectorId>& id) { return values_of(id).data(); });
  }

  size_t scratch_bytes(int rows) const override {
    return RowPreparer::scratch_bytes(weights_->matrices, pool_.size()) +
           terms_.scratch_bytes(weights_->matrices, rows) +
           products_.scratch_bytes(weights_->matrices, rows) +
           head_products_.scratch_bytes(weights_->matrices) + experts_.scratch_bytes(rows);
  }

  void reserve_scratch(int rows) override {
    max_rows_ = rows;
    preparer_.reserve(weights_->matrices, pool_.size(), arena());
    products_.reserve(weights_->matrices, rows, arena());
    head_products_.reserve(weights_->matrices, arena());
    experts_.reserve(rows, arena());
    terms_.reserve(weights_->matrices, rows, adapter_scratch_);
  }

  KvCacheId allocate_kv_cache(const AttentionShape& shape, int blocks, int context) override {
    const size_t block_bytes = kv_block_bytes(shape);
    const BlockMemory memory = {allocate_blocks(block_bytes, blocks), block_bytes};
    Cache& made = caches_.emplace_back();
    for (int layout = 0; layout < shape.layouts(); ++layout) {
      made.pages.emplace_back(shape, layout, options_.kv_type, memory,
                              PagedAttention::Limits{max_rows_, context}, kernels_, pool_, arena());
    }
    if (shape.recurrent_layers > 0) made.states.emplace(shape, memory, kernels_, pool_, arena());
    return static_cast<KvCacheId>(caches_.size() - 1);
  }

  void adapt_rows(std::span<const Adapter* const> adapters) override {
    HostBackend::adapt_rows(adapters);
    terms_.set_rows(adapters);
  }

  void embed(MatrixId table, BufferId output) override {
    const Profile::Scope scope = timed("embed");
    pool_.run(batch().rows(), [&](int row, int /*worker*/) {
      unpack_output(matrix(table), batch().tokens[row], buffer(output).row(row));
      if (const LowRank* term = term_of(row, table, Adapter::Use::lookup)) {
        terms_.add_lookup(*term, batch().tokens[row], buffer(output).row(row));
      }
    });
  }

  void add_positions(MatrixId table, BufferId output) override {
    const Profile::Scope scope = timed("embed");
    pool_.run(batch().rows(), [&](int row, int worker) {
      float* values = preparer_.spare_row(worker);
      unpack_output(matrix(table), batch().positions[row], values);
      kernels_.add(values, matrix(table).inputs, {}, 1, buffer(output).row(row));
    });
  }

  void scale(BufferId id, int rows, float factor, float softcap) override {
    constexpr size_t kTaskValues = 16 << 10;
    const Profile::Scope scope = timed("scale");
    const size_t total = static_cast<size_t>(rows) * buffer(id).width;
    pool_.run(static_cast<int>(ceil_div(total, kTaskValues)), [&](int task, int /*worker*/) {
      const size_t first = task * kTaskValues;
      kernels_.scale(buffer(id).data + first,
                     static_cast<int>(std::min(kTaskValues, total - first)), factor, softcap);
    });
  }

  void add(const LinearInput& input, float factor, BufferId output) override {
    const Profile::Scope scope = timed(input.label);
    const Buffer& source = buffer(input.buffer);
    const NormWeights norm = norm_weights(input.norm);
    for_each_row(pool_, input.rows, [&](int row, int /*worker*/) {
      kernels_.add(source.row(input.first_row + row), source.width, norm, factor,
                   buffer(output).row(row));
    });
  }

  void linear(const LinearInput& input, std::span<const LinearOutput> outputs) override {
    Profile::Scope scope = timed(input.label);
    std::array<Product, kMaxLinearOutputs> products{};
    for (size_t i = 0; i < outputs.size(); ++i) {
      products[i] = product(outputs[i]);
      count(scope, *products[i].matrix, input.rows);
    }
    if (outputs.size() == 1 && !outputs[0].runs.empty()) {
      return products_.run_panels(product_input(input), products[0], outputs[0].runs);
    }
    products_.run(product_input(input), std::span(products).first(outputs.size()));
  }

  void gated_linear(const LinearInput& input, const GatedLinear& layer, BufferId output) override {
    const Linear& gate = layer.gate;
    const Linear& up = layer.up;
    Profile::Scope scope = timed(input.label);
    count(scope, matrix(gate.weight), input.rows);
    count(scope, matrix(up.weight), input.rows);
    products_.run_gated(product_input(input), product({gate, output, false, layer.activation}),
                        product({up, output}));
  }

  void linear_by_head(const HeadLinear& layer, int rows, BufferId output) override {
    Profile::Scope scope = timed("latent projections");
    count(scope, matrix(layer.weight), rows);
    head_products_.run(
        {run_of(layer.input, 0, 0), static_cast<size_t>(buffer(layer.input.buffer).width),
         static_cast<size_t>(layer.input.stride), rows, layer.heads},
        matrix(layer.weight), buffer(output).data);
  }

  void map_rows(const RowMap& map, int rows) override {
    const Profile::Scope scope = timed("norms and gates");
    for_each_row(pool_, rows, [&](int row, int /*worker*/) {
      for (int run = 0; run < map.runs; ++run) map_run(map, row, run);
    });
  }

  void mix_experts(const LinearInput& input, const Router& router, ExpertsId experts,
                   BufferId output) override {
    Profile::Scope scope = timed(input.label);
    const ProductInput rows = product_input(input);
    const Product scores = {&matrix(router.linear.weight), values_of(router.linear.bias).data(),
                            experts_.scores()};
    products_.run(product_input(router.input.value_or(input)), std::span(&scores, 1));
    experts_.run(experts, rows, buffer(input.buffer).width, buffer(output).data,
                 weights_->pager ? &*weights_->pager : nullptr);
    if (options_.profile == nullptr) return;
    count(scope, *scores.matrix, input.rows);
    experts_.for_each_pass(
        [&](const PackedMatrix& weights, int passing) { count(scope, weights, passing); });
  }

  void delta_rule(const DeltaRule& layer, BufferId output) override {
    advance(
        "delta rule", layer.cache,
        {batch(), layer.layer, buffer(layer.channels).data, buffer(layer.gates).data,
         buffer(layer.strengths).data, buffer(layer.decays).data, vector(layer.decay_rates).data(),
         vector(layer.decay_biases).data(), vector(layer.convolution).data(),
         norm_weights(layer.output_norm), buffer(output).data});
  }

  void state_space(const StateSpace& layer, BufferId output) override {
    RecurrentCall call = call_of(layer.convolution, output);
    call.decays = buffer(layer.steps).data;
    call.decay_rates = vector(layer.decay_rates).data();
    call.decay_biases = vector(layer.step_biases).data();
    call.skips = vector(layer.skips).data();
    advance("state space", layer.convolution.cache, call);
  }

  void convolve(const Convolution& layer, BufferId output) override {
    advance("convolution", layer.cache, call_of(layer, output));
  }

  void rotate_and_store(const Attention& attention) override {
    const Profile::Scope scope = timed("rotate and store");
    // A layer that rotates nothing need not have a buffer of rotations.
    const Buffer rotations = attention.rotated_pairs == 0 ? Buffer{} : buffer(attention.rotations);
    const AttentionRows rows = {buffer(attention.queries).data,
                                buffer(attention.keys).data,
                                buffer(attention.values).data,
                                rotations.data,
                                rotations.width,
                                norm_weights(attention.query_norm),
                                norm_weights(attention.key_norm)};
    pages_of(attention).rotate_and_store(batch(), attention, rows);
  }

  void attend(const Attention& attention, bool logit_rows_only, BufferId output) override {
    Profile::Scope scope = timed("attention");
    PagedAttention& pages = pages_of(attention);
    const float* gates = attention.gates ? buffer(*attention.gates).data : nullptr;
    pages.attend({batch(), attention, buffer(attention.queries).data, gates,
                  values_of(attention.sinks).data(), buffer(output).data},
                 logit_rows_only);
    if (options_.profile == nullptr) return;
    scope.count(pages.bytes_read(), pages.operations(), options_.kv_type == KvType::int8);
  }

 private:
  struct Cache {
    std::vector<PagedAttention> pages;  ///< For each layout.
    std::optional<RecurrentStates> states;
  };

  const PackedMatrix& matrix(MatrixId id) const { return weights_->matrices[static_cast<int>(id)]; }
  Cache& cache(KvCacheId id) { return caches_[static_cast<int>(id)]; }

  PagedAttention& pages_of(const Attention& op) { return cache(op.cache).pages[op.layout]; }

  void map_run(const RowMap& map, int row, int run) const {
    const float* input = run_of(map.input, row, run);
    float* output = run_of(map.output, row, run);
    const std::span<const float> weights = map.weight ? vector(*map.weight) : ones_;
    NormWeights norm;
    if (map.epsilon) {
      norm = {&weights[map.weight ? run * map.width % weights.size() : 0], *map.epsilon,
              values_of(map.bias).data()};
    }
    switch (map.mode) {
      case RowMap::Mode::assign:
        if (map.epsilon) return kernels_.normalise(input, map.width, norm, output);
        std::memmove(output, input, sizeof(float) * map.width);
        return;
      case RowMap::Mode::add:
        return kernels_.add(input, map.width, norm, map.factor, output);
      case RowMap::Mode::multiply:
        return kernels_.multiply(input, map.width, output);
      case RowMap::Mode::scale:
        return kernels_.scale(output, map.width, *input, 0);
      case RowMap::Mode::clamp:
        return kernels_.clamp(input, map.width, map.bounds.first, map.bounds.second, output);
    }
  }

  RecurrentCall call_of(const Convolution& layer, BufferId output) const {
    return {.batch = batch(),
            .layer = layer.layer,
            .channels = buffer(layer.channels).data,
            .convolution = vector(layer.taps).data(),
            .output = buffer(output).data,
            .convolution_bias = values_of(layer.bias).data()};
  }

  void advance(std::string_view label, KvCacheId id, const RecurrentCall& call) {
    Profile::Scope scope = timed(label);
    RecurrentStates& states = *cache(id).states;
    states.advance(call);
    scope.count(states.bytes_moved(batch()), states.float_ops(batch()), false);
  }

  NormWeights norm_weights(const std::optional<Norm>& norm) const {
    if (!norm) return {};
    return {vector(norm->weight).data(), norm->epsilon, values_of(norm->bias).data()};
  }

  ProductInput product_input(const LinearInput& input) const {
    return {buffer(input.buffer).row(input.first_row), input.rows, norm_weights(input.norm)};
  }

  Product product(const LinearOutput& output) const {
    const auto& [weight, bias] = output.linear;
    return {&matrix(weight),   values_of(bias).data(), buffer(output.buffer).data,
            output.accumulate, output.activation,      weight};
  }

  Profile::Scope timed(std::string_view name) const {
    const bool decode =
        options_.profile != nullptr && batch().tokens.size() == batch().logit_rows.size();
    return {options_.profile, name, decode};
  }

  void count(Profile::Scope& scope, const PackedMatrix& weights, int rows) const {
    if (options_.profile == nullptr || rows == 0) return;
    scope.count(static_cast<double>(weights.bytes()), 2.0 * rows * weights.outputs * weights.inputs,
                is_quantized(weights.type));
  }

  const Kernels& kernels_;
  BackendOptions options_;
  ThreadPool& pool_;
  std::unique_ptr<PackedWeights> weights_;
  RowPreparer preparer_;
  AdapterTerms terms_;
  LinearRunner products_;
  HeadProducts head_products_;
  ExpertRunner experts_;
  const std::vector<float> ones_ = std::vector<float>(kMaxHeadDim, 1);
  Arena adapter_scratch_;  ///< Apart, so that no huge page of it is touched without adapters.
  std::vector<Cache> caches_;
  int max_rows_ = 0;
};

}  // namespace
}  // namespace tokenmill::cpu

namespace tokenmill {

std::unique_ptr<Backend> make_cpu_backend(const cpu::Kernels& kernels,
                                          const BackendOptions& options, ThreadPool& pool) {
  return std::make_unique<cpu::CpuBackend>(kernels, options, pool);
}

}  // namespace tokenmill
