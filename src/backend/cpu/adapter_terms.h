#pragma once

#include <array>
#include <span>
#include <vector>

#include "backend/adapter.h"
#include "backend/backend.h"
#include "backend/cpu/product_tiles.h"

namespace tokenmill::cpu {

/// Adds to products what their rows' LoRA adapters do, in no parallel region of its own: rows
/// shrink to the rank while the product's inputs are prepared, and expand into each tile's sums.
/// Rows with one adapter go together, wherever they lie, so that its weights are read once.
class AdapterTerms {
 public:
  AdapterTerms(const Kernels& kernels, int workers) : kernels_(kernels), workers_(workers) {}

  size_t scratch_bytes(std::span<const PackedMatrix> matrices, int rows) const;
  void reserve(std::span<const PackedMatrix> matrices, int rows, Arena& arena);

  /// As Backend::adapt_rows().
  void set_rows(std::span<const Adapter* const> adapters);

  /// Starts on these matrices, which share an input. Returns how many tasks shrink() has: none
  /// unless some row's adapter changes one of them.
  int begin(const ProductInput& input, int width, std::span<const MatrixId> matrices);
  void shrink(int task, int worker) const;

  /// Adds to the sums of rows [first_row, first_row + rows) of one of those matrices.
  void expand(int operand, int first_row, int rows, const PanelTile& tile, float* sums) const;

  /// Adds the term's column for `token` to a row of embeddings.
  void add_lookup(const LowRank& term, TokenId token, float* output) const;

 private:
  /// Entries [first, end) of `order_`.
  struct Group {
    const Adapter* adapter;
    int first;
    int end;
  };

  const LowRank* term_of(const Group& group, int operand) const;
  float* shrunk(int operand, int entry) const;
  const float* gather(const Group& tile, int worker) const;

  const Kernels& kernels_;
  int workers_;
  float* shrunk_ = nullptr;       ///< [operand][entry of `order_`][rank].
  std::vector<float*> gathered_;  ///< A tile's normalised rows, for each worker.

  std::vector<int32_t> order_;  ///< The rows that have an adapter, by adapter and then by number.
  std::vector<Group> groups_;   ///< One for each adapter.
  std::vector<Group> tiles_;    ///< The groups, cut to at most kLowRankRows.

  // The current call.
  ProductInput input_{};
  int width_ = 0;
  std::array<MatrixId, kMaxLinearOutputs> matrices_{};
  int operands_ = 0;
  int shrunk_stride_ = 0;
  int shares_ = 1;  ///< The tasks that divide a tile's panels.
};

}  // namespace tokenmill::cpu
