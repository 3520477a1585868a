#pragma once

#include <optional>

#include "model/vision/vision_family.h"

namespace tokenmill {

/// A tower of SigLIP's kind: LayerNorms, biases and a square table of positions, which is stretched
/// over the tile. After a last norm, the patches of a merged square are laid side by side.
class SiglipFamily : public VisionFamily {
 public:
  void embed(Backend& backend, BufferId values, const Patches& patches,
             std::span<float> residual) const override;
  std::span<const float> connect(Backend& backend, std::span<const float> residual,
                                 int rows) const override;

 protected:
  SiglipFamily(const std::filesystem::path& path, const JsonFields& tower,
               const ModelConfig& decoder);

  /// All but the projections of merged squares.
  void declare_ends(const Scope& scope, int positions_side);
  /// The first reads the merged squares, and each other the one before it.
  void add_projection(const Scope& scope, const char* module, int outputs, bool has_bias,
                      Activation activation = Activation::none);

 private:
  LinearOutput embedding_{};
  Tensor positions_;
  int positions_side_ = 0;
  Norm last_norm_{};
  BufferId merged_{};
  std::vector<LinearOutput> projections_;
};

}  // namespace tokenmill
