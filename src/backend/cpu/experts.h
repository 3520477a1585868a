#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/expert_pager.h"
#include "backend/cpu/expert_routing.h"
#include "backend/cpu/product_tiles.h"

namespace tokenmill::cpu {

/// Runs mixtures of experts. Each stage is one parallel region over all the chosen experts, and an
/// expert's rows pass over its weights together.
class ExpertRunner {
 public:
  ExpertRunner(const Kernels& kernels, const RowPreparer& preparer, ThreadPool& pool)
      : kernels_(kernels), preparer_(preparer), pool_(pool), plan_(pool.size()) {}

  /// Null for no vector.
  using FindVector = std::function<const float*(const std::optional<VectorId>&)>;

  /// The matrices and vectors must outlive the runner.
  ExpertsId add(const ExpertSet& experts, std::span<const PackedMatrix> matrices,
                const FindVector& values_of);

  size_t scratch_bytes(int rows) const;
  void reserve(int rows, Arena& arena);

  /// Where run() expects the router's outputs.
  float* scores() const { return scores_; }

  void run(ExpertsId id, const ProductInput& input, int width, float* output, ExpertPager* pager);

  /// Calls `visit(matrix, rows)` for each pass that the last run() made over a matrix.
  template <typename Visit>
  void for_each_pass(const Visit& visit) const {
    for (const ExpertRouting::Chunk& chunk : routing_.chunks()) {
      const Weights& expert = expert_of(chunk);
      if (layer_->rules.shape.gated) visit(*expert.gate.matrix, chunk.rows);
      visit(*expert.up.matrix, chunk.rows);
      visit(*expert.down.matrix, chunk.rows);
    }
  }

 private:
  using Chunk = ExpertRouting::Chunk;

  struct Weights {
    ReadyMatrix gate;  ///< The same as `up` if there is none.
    ReadyMatrix up;
    ReadyMatrix down;
    const float* gate_bias;
    const float* up_bias;
    const float* down_bias;
  };

  struct Layer {
    ExpertRouting::Rules rules;
    int first;
    std::vector<Weights> held;
  };

  /// The most that any layer needs.
  struct Sizes {
    int experts = 0;
    int chosen = 0;
    int inner_width = 0;
    size_t input_bytes = 0;  ///< Of one prepared row, as are the next two.
    size_t up_bytes = 0;     ///< 0 if every `up` can read what was prepared for its gate.
    size_t inner_bytes = 0;
  };

  const Weights& expert_of(const Chunk& chunk) const { return layer_->held[chunk.expert]; }
  std::byte* gate_inputs(const Chunk& chunk) const;
  std::byte* up_inputs(const Chunk& chunk) const;
  std::byte* down_inputs(const Chunk& chunk) const;
  float* inner_row(int slot) const;

  void distribute_row(const float* values, int row, int worker) const;
  void multiply_inner(const Chunk& chunk, const PanelRun& run) const;
  void multiply_inner();
  void prepare_inner() const;
  void add_outputs(int rows, int width, float* output);

  const Kernels& kernels_;
  const RowPreparer& preparer_;
  ThreadPool& pool_;
  std::vector<Layer> layers_;
  Sizes sizes_;
  ExpertRouting routing_;
  TaskPlan plan_;
  float* scores_ = nullptr;
  std::byte* prepared_ = nullptr;  ///< The gates' inputs, and later those of the down matrices.
  std::byte* prepared_for_up_ = nullptr;
  float* inner_ = nullptr;
  std::vector<std::byte*> rounded_rows_;  ///< One prepared row for each worker.
  const Layer* layer_ = nullptr;          ///< Of the current call.
};

}  // namespace tokenmill::cpu
