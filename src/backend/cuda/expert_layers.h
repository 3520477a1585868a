#pragma once

#include <vector>

#include "backend/cuda/kernels/routing.h"
#include "backend/cuda/linear_ops.h"

namespace tokenmill::cuda {

/// Mixtures of experts. Rows are sorted by expert on the GPU, so the launches never depend on the
/// routing.
class ExpertLayers {
 public:
  ExpertLayers(Context& context, LinearOps& linear) : context_(context), linear_(linear) {}

  /// Fails, naming the op, if the kernels cannot route so.
  static void require(const ExpertShape& shape);

  ExpertsId add(const ExpertSet& experts);
  size_t scratch_bytes(int rows) const;
  void reserve(int rows);

  void mix(const LinearInput& input, const Router& router, ExpertsId id, BufferId output);

 private:
  /// The gate, up or down matrices of a layer's experts.
  struct Role {
    Matrix first{};
    DeviceArray<MatrixView> views;
    DeviceArray<float> biases;  ///< A padded row for each expert, or null.
  };

  struct Layer {
    ExpertShape shape;
    int first;
    int held;
    const float* selection_bias;
    const float* scales;
    Role gate;  ///< Empty unless the shape is gated.
    Role up;
    Role down;
  };

  struct Pass {
    bool large;
    int tiles;
  };

  using Bias = std::optional<VectorId>;

  Role collect(std::span<const Expert> experts, MatrixId Expert::* weight,
               Bias Expert::* bias) const;
  void choose(const Layer& layer, const LinearInput& input, const Linear& router);
  Pass sort(const Layer& layer, int rows);
  void run_experts(const Layer& layer, const LinearInput& input);
  Term multiply(const Role& role, const Pass& pass, int choices_per_input, float* sums);

  Context& context_;
  LinearOps& linear_;
  std::vector<Layer> layers_;
  // The most of any layer; widths are padded.
  size_t experts_ = 0;
  size_t chosen_ = 0;
  size_t hidden_ = 0;
  size_t inner_ = 0;

  DeviceArray<float> logits_;
  DeviceArray<ExpertChoice> choices_;
  DeviceArray<int32_t> sorted_;
  DeviceArray<ExpertTile> tiles_;
  DeviceArray<int32_t> tile_count_;
  DeviceArray<uint16_t> staged_;
  DeviceArray<float> scales_;
  DeviceArray<float> sums_;
  DeviceArray<float> activated_;
};

}  // namespace tokenmill::cuda
