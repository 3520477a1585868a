#include "backend/cpu/cpu_backend.h"

#include <algorithm>

#include "backend/cpu/linear.h"
#include "backend/cpu/pack.h"
#include "backend/cpu/paged_attention.h"
#include "backend/cpu/weight_cache.h"
#include "backend/host_backend.h"
#include "backend/profile.h"

namespace tokenmill::cpu {
namespace {

class CpuBackend : public HostBackend {
 public:
  CpuBackend(const Kernels& kernels, const BackendOptions& options, ThreadPool& pool)
      : kernels_(kernels), options_(options), pool_(pool), products_(kernels, pool) {}

  void load_matrices(std::span<const MatrixSource> sources,
                     const std::optional<WeightCacheFile>& cache) override {
    weights_ = load_packed_weights(sources, cache, pool_);
  }

  size_t matrix_bytes(const MatrixSource& source) const override {
    return packed_shape(source).bytes();
  }

  size_t kv_block_bytes(const AttentionShape& shape) const override {
    return PagedAttention::block_bytes(shape, options_.kv_type);
  }

  size_t scratch_bytes(int rows) const override {
    return products_.scratch_bytes(weights_->matrices, rows);
  }

  void reserve_scratch(int rows) override {
    max_rows_ = rows;
    products_.reserve(weights_->matrices, rows, arena());
  }

  KvCacheId allocate_kv_cache(const AttentionShape& shape, int blocks, int context) override {
    caches_.emplace_back(shape, options_.kv_type,
                         PagedAttention::Limits{max_rows_, blocks, context}, kernels_, pool_,
                         arena());
    return static_cast<KvCacheId>(caches_.size() - 1);
  }

  void embed(MatrixId table, BufferId output) override {
    const Profile::Scope scope = timed("embed");
    pool_.run(batch().rows(), [&](int row, int /*worker*/) {
      unpack_output(matrix(table), batch().tokens[row], buffer(output).row(row));
    });
  }

  void linear(const LinearInput& input, std::span<const LinearOutput> outputs) override {
    Profile::Scope scope = timed(input.label);
    std::array<Product, kMaxLinearOutputs> products{};
    for (size_t i = 0; i < outputs.size(); ++i) {
      products[i] = product(outputs[i]);
      count(scope, *products[i].matrix, input.rows);
    }
    products_.run(product_input(input), std::span(products).first(outputs.size()));
  }

  void gated_linear(const LinearInput& input, const GatedLinear& layer, BufferId output) override {
    const Linear& gate = layer.gate;
    const Linear& up = layer.up;
    Profile::Scope scope = timed(input.label);
    count(scope, matrix(gate.weight), input.rows);
    count(scope, matrix(up.weight), input.rows);
    products_.run_gated(product_input(input), product({gate, output}), product({up, output}));
  }

  void rotate_and_store(const Attention& attention) override {
    const Profile::Scope scope = timed("rotate and store");
    cache(attention).rotate_and_store(
        batch(), attention.layer,
        {buffer(attention.queries).data, buffer(attention.keys).data, buffer(attention.values).data,
         buffer(attention.rotations).data, norm_weights(attention.query_norm),
         norm_weights(attention.key_norm)});
  }

  void attend(const Attention& attention, bool logit_rows_only, BufferId output) override {
    Profile::Scope scope = timed("attention");
    PagedAttention& pages = cache(attention);
    pages.attend(batch(), attention.layer, buffer(attention.queries).data, logit_rows_only,
                 buffer(output).data);
    if (options_.profile != nullptr) scope.count(pages.bytes_read(), pages.float_ops(), false);
  }

 private:
  const PackedMatrix& matrix(MatrixId id) const { return weights_->matrices[static_cast<int>(id)]; }
  PagedAttention& cache(const Attention& attention) {
    return caches_[static_cast<int>(attention.cache)];
  }

  NormWeights norm_weights(const std::optional<Norm>& norm) const {
    return norm ? NormWeights{vector(norm->weight).data(), norm->epsilon} : NormWeights{};
  }

  ProductInput product_input(const LinearInput& input) const {
    return {buffer(input.buffer).row(input.first_row), input.rows, norm_weights(input.norm)};
  }

  Product product(const LinearOutput& output) const {
    const auto& [weight, bias] = output.linear;
    return {&matrix(weight), bias ? vector(*bias).data() : nullptr, buffer(output.buffer).data,
            output.accumulate};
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
  LinearRunner products_;
  std::vector<PagedAttention> caches_;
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
