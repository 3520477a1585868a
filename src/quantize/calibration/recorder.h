#pragma once

#include <map>
#include <tuple>

#include "backend/reference/routing.h"
#include "quantize/algebra/product.h"
#include "quantize/calibration/autograd.h"
#include "quantize/tensors.h"

namespace tokenmill::quantize {

/// Matrices that were multiplied with one input.
struct Product {
  std::vector<MatrixId> matrices;
  Var input;
  std::vector<Var> outputs;
  std::vector<int> rows;  ///< The positions that an expert was chosen for; otherwise empty.
  bool ends_layer = false;
  /// If it ends a layer: the sum that it went into, which a norm reads next.
  Var stream;
};

/// A back end that shows what every matrix reads, and takes gradients back. It multiplies in fp32,
/// straight from the checkpoint, and leaves the ops that keep a cache to the back end that it
/// wraps. A buffer holds any number of rows, which are one sequence from position 0.
class Recorder final : public Backend {
 public:
  /// `inventory` is that of the decoder that it will serve.
  Recorder(const Checkpoint& checkpoint, Inventory inventory, std::unique_ptr<Backend> wrapped,
           ThreadPool& pool);

  /// Since the last embed() or write().
  const std::vector<Product>& products() const { return products_; }
  /// Takes a gradient from what read() last gave back to what embed() or write() last did.
  Matrix backward(Matrix gradient);
  Var normalised(BufferId id, const std::optional<Norm>& norm);

  void load_matrices(std::span<const MatrixSource> /*sources*/,
                     const std::optional<WeightCacheFile>& /*cache*/) override {
    wrapped_->load_matrices({}, {});
  }
  VectorId load_vector(std::span<const float> values) override;
  size_t matrix_bytes(const MatrixSource& /*source*/) const override { return 0; }
  size_t kv_block_bytes(const AttentionShape& shape) const override {
    return wrapped_->kv_block_bytes(shape);
  }
  int state_blocks(const AttentionShape& shape) const override {
    return wrapped_->state_blocks(shape);
  }
  ExpertsId group_experts(const ExpertSet& experts) override;
  size_t scratch_bytes(int rows) const override { return wrapped_->scratch_bytes(rows); }
  void reserve_scratch(int rows) override { wrapped_->reserve_scratch(rows); }
  BufferId allocate_buffer(int rows, int width) override;
  KvCacheId allocate_kv_cache(const AttentionShape& shape, int blocks, int context) override;

  void begin_step(const Batch& batch) override;
  void embed(MatrixId table, BufferId output) override;
  void add_positions(MatrixId table, BufferId output) override;
  void scale(BufferId id, int rows, float factor, float softcap) override;
  void add(const LinearInput& input, float factor, BufferId output) override;
  void compute_rotations(VectorId frequencies, float magnitude, BufferId output) override;
  void linear(const LinearInput& input, std::span<const LinearOutput> outputs) override;
  void gated_linear(const LinearInput& input, const GatedLinear& weights, BufferId output) override;
  void linear_by_head(const HeadLinear& product, int rows, BufferId output) override;
  void map_rows(const RowMap& map, int rows) override;
  void mix_experts(const LinearInput& input, const Router& router, ExpertsId experts,
                   BufferId output) override;
  void delta_rule(const DeltaRule& layer, BufferId output) override;
  void state_space(const StateSpace& layer, BufferId output) override;
  void convolve(const Convolution& layer, BufferId output) override;
  void rotate_and_store(const Attention& attention) override;
  void attend(const Attention& attention, bool logit_rows_only, BufferId output) override;
  void keep_logit_rows(BufferId /*id*/) override {}  // Every row is one.
  std::span<float> read(BufferId id, int rows) override;
  void write(BufferId id, std::span<const float> values) override;

 private:
  void start(BufferId id, Matrix values);
  void hand_over(std::initializer_list<BufferId> ids);
  Matrix take_back(BufferId id);
  void note_stream(const Var& stream);
  Producer producer_of(const std::string& weight, std::optional<VectorId> bias, int width) const;
  /// Adds x times the matrix's transpose, or with `back` times the matrix.
  void multiply(const Matrix& x, MatrixId id, bool back, Matrix& sums);
  std::vector<Var> project(const Var& x, const std::vector<Linear>& linears);
  Var gate(const Var& x, const GatedLinear& weights);
  /// Its output for the rows `x`, times their shares.
  Var run_expert(const Var& x, const Expert& expert, const ExpertShape& shape,
                 std::span<const float> shares);
  /// Empty without an id.
  std::span<const float> values_of(const std::optional<VectorId>& id);

  const Checkpoint& checkpoint_;
  Inventory inventory_;
  std::unique_ptr<Backend> wrapped_;
  ThreadPool& pool_;
  Autograd graph_;
  std::map<VectorId, std::vector<float>> vectors_;
  std::map<std::tuple<MatrixId, int, bool>, Panels> panels_;  ///< By first row and direction.
  std::map<BufferId, int> widths_;
  std::map<BufferId, Var> buffers_;
  std::map<VectorId, Var> norm_outputs_;  ///< The first of each norm, since the start.
  std::vector<reference::Routing> routings_;
  AttentionShape cache_shape_{};
  const Batch* batch_ = nullptr;
  std::vector<Product> products_;
  Var first_;
  Var last_;
};

}  // namespace tokenmill::quantize
