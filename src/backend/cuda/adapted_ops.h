#pragma once

#include "backend/cuda/adapter_copies.h"
#include "backend/cuda/linear_ops.h"
#include "backend/cuda/upload.h"

namespace tokenmill::cuda {

/// The ops of LinearOps, with the term of each row's adapter. A product is then stored before its
/// activation, which changes no bit of the other rows. It takes no memory until an adapter comes.
class AdaptedOps {
 public:
  AdaptedOps(Context& context, LinearOps& linear);

  void reserve(int rows) { max_rows_ = rows; }
  void adapt_rows(std::span<const Adapter* const> adapters);

  void embed(MatrixId table, BufferId output);
  void linear(const LinearInput& input, std::span<const LinearOutput> outputs);
  void gated_linear(const LinearInput& input, const GatedLinear& weights, BufferId output);

 private:
  struct Rows {
    DeviceArray<float> values;
    int width = 0;
  };

  /// The terms of one op.
  struct Terms {
    LowRankArgs args{};
    int matrices = 0;
    int rank = 0;  ///< The most of any, as is the next.
    int outputs = 0;
  };

  void add_terms(Terms& terms, MatrixId matrix, Adapter::Use use, float* output) const;
  void run(Terms terms, const LinearInput& input, std::span<const Product> products);
  void shrink(Terms& terms);
  void expand(const Terms& terms);
  const float* normalised(const LinearInput& input);
  void activate(BufferId id, int rows, Activation activation, const float* factors);
  float* room(Rows& rows, int width);

  Context& context_;
  LinearOps& linear_;
  AdapterCopies copies_;
  Upload upload_;
  int max_rows_ = 0;
  std::vector<const Adapter*> distinct_;  ///< Those of the rows.
  std::vector<AdapterTile> tiles_;        ///< What `device_tiles_` holds, with its padding.
  const AdapterTile* device_tiles_ = nullptr;
  Rows shrunk_;
  Rows normalised_;
  Rows factors_;
};

}  // namespace tokenmill::cuda
