#pragma once

#include <array>
#include <optional>
#include <span>

#include "backend/backend.h"
#include "backend/cpu/adapter_terms.h"
#include "backend/cpu/product_tiles.h"

namespace tokenmill::cpu {

struct Product {
  const PackedMatrix* matrix;
  const float* bias;
  float* output;
  bool accumulate = false;
  Activation activation = Activation::none;
  std::optional<MatrixId> id =
      {};  ///< By which adapters know it. Without one, they leave it alone.
};

/// Spreads matrix products over threads. Threads split rows and outputs, never a sum.
class LinearRunner {
 public:
  LinearRunner(const Kernels& kernels, const RowPreparer& preparer, AdapterTerms& terms,
               ThreadPool& pool)
      : kernels_(kernels), preparer_(preparer), terms_(terms), pool_(pool), plan_(pool.size()) {}

  size_t scratch_bytes(std::span<const PackedMatrix> matrices, int rows) const;
  void reserve(std::span<const PackedMatrix> matrices, int rows, Arena& arena);

  void run(const ProductInput& input, std::span<const Product> products);

  /// Writes only the outputs of these panels.
  void run_panels(const ProductInput& input, const Product& product,
                  std::span<const int32_t> panels);

  /// Writes the gate's activation times `up` to the gate's output.
  void run_gated(const ProductInput& input, const Product& gate, const Product& up);

 private:
  struct Operand {
    Product product;
    ReadyMatrix weights;
    std::byte* prepared;
    bool shares_prepared;  ///< An earlier operand needs its inputs in the same form.
  };

  size_t prepared_bytes(std::span<const PackedMatrix> matrices, int rows) const;
  void prepare(const ProductInput& input, std::span<const Product> products);
  std::byte* prepared_chunk(const Operand& operand, int chunk) const;
  int rows_in(int chunk) const;
  ChunkProduct chunk_product(const Operand& operand, int chunk) const;

  void multiply(const Operand& operand, int chunk, const PanelRun& run) const;

  /// Calls `visit(operand, chunk, run)` until every panel of `operands` has met every chunk.
  template <typename Visit>
  void for_each_run(std::span<const Operand> operands, const Visit& visit);

  const Kernels& kernels_;
  const RowPreparer& preparer_;
  AdapterTerms& terms_;
  ThreadPool& pool_;
  std::array<std::byte*, kMaxLinearOutputs> prepared_{};
  TaskPlan plan_;

  // The current call.
  std::array<Operand, kMaxLinearOutputs> operands_{};
  int rows_ = 0;
  int chunk_rows_ = 0;
  bool is_adapted_ = false;
};

}  // namespace tokenmill::cpu
