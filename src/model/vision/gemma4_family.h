#pragma once

#include "model/vision/vision_family.h"

namespace tokenmill {

/// What both of Gemma 4's vision parts have. The image is one tile, of nearly a set number of rows
/// and of its own shape. A patch's position is a row for its column plus one for its line. An
/// RMSNorm without weights and a projection lead to the decoder.
class Gemma4Family : public VisionFamily {
 public:
  std::string_view placeholder() const override { return "<|image|>"; }
  ImageLayout layout(ImageSize size) const override;
  std::vector<Image> tiles(Image image) const override;

 protected:
  Gemma4Family(const std::filesystem::path& path, const VisionSettings& settings,
               const ModelConfig& decoder);

  /// A table holds both axes' rows in turn, or else alternately.
  void declare_ends(const Scope& scope, bool axes_alternate);
  void add_positions(const Patches& patches, std::span<float> residual) const;
  /// It changes `rows`.
  std::span<const float> project(Backend& backend, std::span<float> rows) const;

 private:
  int square() const { return shape_.patch_size * shape_.merge_size; }
  ImageSize resized(ImageSize size) const;

  Resampling resampling_;
  Tensor positions_;
  bool axes_alternate_ = false;
  BufferId normalised_{};
  LinearOutput projection_{};
};

}  // namespace tokenmill
