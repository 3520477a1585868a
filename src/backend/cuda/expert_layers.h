#pragma once

#include <vector>

#include "backend/cuda/kernels/routing.h"
#include "backend/cuda/products.h"

namespace tokenmill::cuda {

/// Mixtures of experts. Rows are sorted by expert on the GPU, so the launches never depend on the
/// routing.
class ExpertLayers {
 public:
  ExpertLayers(const Gpu& gpu, CommandQueue& queue, const Matrices& matrices, Products& products)
      : gpu_(gpu), queue_(queue), matrices_(matrices), products_(products) {}

  ExpertsId add(const ExpertSet& experts);
  size_t scratch_bytes(int rows) const;
  void reserve(int rows);

  void mix(const NormedRows& input, int rows, Product router, ExpertsId id, float* output);

 private:
  /// The gate, up or down matrices of a layer's experts.
  struct Role {
    Matrix first{};
    DeviceArray<MatrixView> views;
  };

  struct Layer {
    ExpertShape shape;
    int first;
    int held;
    Role gate;
    Role up;
    Role down;
  };

  struct Pass {
    bool large;
    int tiles;
  };

  Role collect(std::span<const Expert> experts, MatrixId Expert::* role) const;
  Pass route(const Layer& layer, const NormedRows& input, int rows, Product router);
  Term multiply(const Role& role, const Pass& pass, int choices_per_input, float* sums);

  const Gpu& gpu_;
  CommandQueue& queue_;
  const Matrices& matrices_;
  Products& products_;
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
