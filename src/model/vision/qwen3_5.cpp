#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/tensor_views.h"
#include "model/families/json_settings.h"
#include "model/vision/siglip_family.h"

// Qwen3.5. The whole image is one tile, as near to its own size as the limits allow.
namespace tokenmill {
namespace {

class Qwen35Vision final : public SiglipFamily {
 public:
  Qwen35Vision(const std::filesystem::path& path, const VisionSettings& settings,
               const ModelConfig& decoder)
      : SiglipFamily(path, settings.tower.with_defaults(kTowerDefaults), decoder) {
    const JsonFields& tower = settings.tower;
    if (!tower.integers("deepstack_visual_indexes").empty()) {
      fail_unsupported(tower.source(), "Qwen3-VL's deepstack");
    }
    shape_.blocks.norm_epsilon = 1e-6F;  // An mmproj file has the decoder's here.
    set_axial_rope(tower, 10000);
    shape_.merge_size = read_size(tower, "spatial_merge_size", kMaxMergeSize, 2);
    frames_ = read_size(tower, "temporal_patch_size", kMaxMergeSize, 2);
    read_processor(settings.processor.with_defaults(kProcessorDefaults));
    weights_.rename_in_folder({
        {"v.patch_embd", "visual.patch_embed.proj"},
        {"v.position_embd", "visual.pos_embed"},
        {"v.post_ln", "visual.merger.norm"},
        {"v.blk", "visual.blocks"},
        {"mm.0", "visual.merger.linear_fc1"},
        {"mm.2", "visual.merger.linear_fc2"},
        {"ln1", "norm1"},
        {"ln2", "norm2"},
        {"attn_qkv", "attn.qkv"},
        {"attn_out", "attn.proj"},
        {"ffn_up", "mlp.linear_fc1"},
        {"ffn_down", "mlp.linear_fc2"},
    });
  }

  std::string_view placeholder() const override { return "<|image_pad|>"; }

  ImageLayout layout(ImageSize size) const override {
    const ImageSize tile = resized(size);
    const ImageSize grid = {tile.width / square(), tile.height / square()};
    const auto rows = static_cast<int>(grid.pixels());
    return {.text = repeated_token(placeholder(), rows),
            .rows = rows,
            .grid = grid,
            .tile_bytes = resize_bytes(size, tile)};
  }

  std::vector<Image> tiles(Image image) const override {
    std::vector<Image> tiles;
    tiles.push_back(resize(image, resized(image.size), resampling_));
    return tiles;
  }

  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const override {
    if (name == "v.patch_embd.weight") return still_image_embedding(rows, columns);
    int64_t part = 0;
    for (const std::string_view module : {"attn_q.", "attn_k.", "attn_v."}) {
      const std::string fused = with_part_replaced(name, module, "attn_qkv.");
      if (fused != name) {
        return name.ends_with(".bias")
                   ? slice_rows(weights_.get(fused, 3, columns), part, 1)
                   : slice_rows(weights_.get(fused, 3 * rows, columns), part * rows, rows);
      }
      ++part;
    }
    return weights_.get(name, rows, columns);
  }

  void declare(const Scope& scope) override {
    const std::optional<Tensor> positions = weights_.find("v.position_embd.weight");
    declare_ends(scope, positions ? static_cast<int>(std::sqrt(positions->rows)) : 1);
    add_projection(scope, "mm.0", shape_.blocks.hidden_size * shape_.merged_patches(), true,
                   Activation::gelu);
    add_projection(scope, "mm.2", shape_.output_size, true);
  }

 private:
  static constexpr int kMaxAspectRatio = 200;
  static constexpr std::string_view kTowerDefaults =
      R"({"hidden_size": 1152, "intermediate_size": 4304, "depth": 27, "num_heads": 16,
          "patch_size": 16})";
  static constexpr std::string_view kProcessorDefaults =
      R"({"image_mean": [0.48145466, 0.4578275, 0.40821073],
          "image_std": [0.26862954, 0.26130258, 0.27577711]})";

  /// The pixels on a side of a merged square.
  int square() const { return shape_.patch_size * shape_.merge_size; }

  void read_processor(const JsonFields& processor) {
    read_levels(processor);
    resampling_ = read_resampling(processor);
    // These "edges" count pixels.
    const JsonFields size = processor.object("size").value_or(processor);
    const auto pixels = [&](const char* key, const char* edge, int64_t usual) {
      return read_size(processor, key, 1 << 26, size.integer(edge).value_or(usual));
    };
    max_pixels_ = pixels("max_pixels", "longest_edge", 28 * 28 * 1280);
    min_pixels_ = std::min(pixels("min_pixels", "shortest_edge", 56 * 56), max_pixels_);
    // Rounding up adds less than a row and a column, of the narrowest image at that.
    const double rows = static_cast<double>(max_pixels_) / (square() * square());
    shape_.tile_rows = static_cast<int>(rows + 2 * std::sqrt(kMaxAspectRatio * rows) + 2);
  }

  ImageSize resized(ImageSize size) const {
    const auto [shorter, longer] = std::minmax(size.width, size.height);
    if (longer > int64_t{kMaxAspectRatio} * shorter) {
      fail<UsageError>(
          "the image has {} x {} pixels, and this model takes none that is over {} "
          "times as long as it is wide",
          size.width, size.height, kMaxAspectRatio);
    }
    const auto in_squares = [&](const auto& count) {
      return ImageSize{static_cast<int>(count(size.width)) * square(),
                       static_cast<int>(count(size.height)) * square()};
    };
    const auto pixels = static_cast<double>(size.pixels());
    // A tie goes to the even number, as in Python.
    const ImageSize nearest = in_squares([&](double side) { return std::rint(side / square()); });
    if (nearest.pixels() > max_pixels_) {
      const double excess = std::sqrt(pixels / max_pixels_);
      return in_squares([&](double side) { return std::max(1.0, side / excess / square()); });
    }
    if (nearest.pixels() >= min_pixels_) return nearest;
    const double lack = std::sqrt(min_pixels_ / pixels);
    return in_squares([&](double side) { return std::ceil(side * lack / square()); });
  }

  /// The convolution spans frames of a video. An image is the same in all, so their weights add up.
  Tensor still_image_embedding(int64_t rows, int64_t columns) const {
    const size_t area = columns / Image::kChannels;
    const int stored_frames = weights_.is_mmproj() ? 1 : frames_;
    std::vector<float> sums(rows * columns);
    const auto add = [&](const char* name) {
      const std::vector<float> values =
          tensor_values(weights_.get(name, rows, columns * stored_frames));
      for (size_t i = 0; i < values.size(); ++i) {
        sums[i / (area * stored_frames) * area + i % area] += values[i];
      }
    };
    add("v.patch_embd.weight");
    if (weights_.is_mmproj()) add("v.patch_embd.weight.1");
    Tensor summed = vector_tensor("v.patch_embd.weight", std::move(sums));
    summed.rows = rows;
    summed.columns = columns;
    return summed;
  }

  Resampling resampling_{};
  int frames_ = 0;
  int min_pixels_ = 0;
  int max_pixels_ = 0;
};

}  // namespace

std::unique_ptr<VisionFamily> make_qwen3_5_vision(const std::filesystem::path& path,
                                                  const VisionSettings& settings,
                                                  const ModelConfig& decoder) {
  return std::make_unique<Qwen35Vision>(path, settings, decoder);
}

}  // namespace tokenmill
