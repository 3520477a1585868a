#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "model/families/json_settings.h"
#include "model/vision/siglip_family.h"

// SmolVLM and Idefics3. An image is cut into square tiles, and a small copy of all of it follows.
namespace tokenmill {
namespace {

/// The processor's own limit.
constexpr int kMaxSmolVlmEdge = 4096;

int read_longest_edge(const JsonFields& processor, const char* key) {
  return read_size(processor.object(key).value_or(processor), "longest_edge", kMaxSmolVlmEdge);
}

class SmolVlmVision final : public SiglipFamily {
 public:
  SmolVlmVision(const std::filesystem::path& path, const VisionSettings& settings,
                const ModelConfig& decoder)
      : SiglipFamily(path, settings.tower.with_defaults(kTowerDefaults), decoder) {
    const JsonFields processor = settings.processor.with_defaults(kProcessorDefaults);
    read_levels(processor);
    resampling_ = read_resampling(processor);
    splits_ = processor.boolean("do_image_splitting").value_or(true);
    longest_edge_ = read_longest_edge(processor, "size");
    tile_.width = tile_.height = read_longest_edge(processor, "max_image_size");
    shape_.merge_size = read_size(settings.model, "scale_factor", kMaxMergeSize, 2);
    const int side = tile_.width / shape_.patch_size;
    if (side == 0 || side % shape_.merge_size != 0) {
      fail("{}: a tile's {} patches a side cannot be merged {} at a time", processor.source(), side,
           shape_.merge_size);
    }
    shape_.tile_rows = side * side / shape_.merged_patches();
    weights_.rename_in_folder({
        {"v.patch_embd", "vision_model.embeddings.patch_embedding"},
        {"v.position_embd", "vision_model.embeddings.position_embedding"},
        {"v.post_ln", "vision_model.post_layernorm"},
        {"v.blk", "vision_model.encoder.layers"},
        {"mm.model.fc", "connector.modality_projection.proj"},
        {"ln1", "layer_norm1"},
        {"ln2", "layer_norm2"},
        {"attn_q", "self_attn.q_proj"},
        {"attn_k", "self_attn.k_proj"},
        {"attn_v", "self_attn.v_proj"},
        {"attn_out", "self_attn.out_proj"},
        {"ffn_up", "mlp.fc1"},
        {"ffn_down", "mlp.fc2"},
    });
    const std::optional<Tensor> up = weights_.find("v.blk.0.ffn_up.weight");
    swaps_mlp_ = weights_.is_mmproj() && up && up->columns != shape_.blocks.hidden_size;
  }

  std::string_view placeholder() const override { return "<image>"; }

  ImageLayout layout(ImageSize size) const override {
    constexpr std::string_view kFence = "<fake_token_around_image>";
    const std::string rows = repeated_token(placeholder(), shape_.tile_rows);
    const auto [scaled, tiled] = resized(size);
    ImageLayout layout{.rows = shape_.tile_rows};
    if (tiled != tile_) {
      for (int row = 1; row <= tiled.height / tile_.height; ++row) {
        for (int column = 1; column <= tiled.width / tile_.width; ++column) {
          layout.text += fmt::format("{}<row_{}_col_{}>{}", kFence, row, column, rows);
          layout.rows += shape_.tile_rows;
        }
        layout.text += '\n';
      }
      layout.text += '\n';
    }
    layout.text += fmt::format("{0}<global-img>{1}{0}", kFence, rows);
    layout.tile_bytes =
        resize_bytes(size, scaled) + resize_bytes(scaled, tiled) + resize_bytes(tiled, tile_);
    return layout;
  }

  std::vector<Image> tiles(Image image) const override {
    const auto [scaled, tiled] = resized(image.size);
    image = resize(image, scaled, resampling_);
    image = resize(image, tiled, resampling_);
    std::vector<Image> tiles;
    for (int top = 0; top < tiled.height; top += tile_.height) {
      for (int left = 0; left < tiled.width; left += tile_.width) {
        tiles.push_back(crop(image, left, top, tile_));
      }
    }
    if (tiled != tile_) tiles.push_back(resize(image, tile_, resampling_));
    return tiles;
  }

  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const override {
    if (!swaps_mlp_) return weights_.get(name, rows, columns);
    const std::string down = with_part_replaced(name, "ffn_up", "ffn_down");
    return weights_.get(down != name ? down : with_part_replaced(name, "ffn_down", "ffn_up"), rows,
                        columns);
  }

  void declare(const Scope& scope) override {
    declare_ends(scope, tile_.width / shape_.patch_size);
    add_projection(scope, "mm.model.fc", shape_.output_size, false);
  }

 private:
  static constexpr std::string_view kTowerDefaults =
      R"({"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12,
          "num_attention_heads": 16, "patch_size": 32})";
  static constexpr std::string_view kProcessorDefaults =
      R"({"resample": 1, "image_mean": 0.5, "image_std": 0.5, "size": {"longest_edge": 1456},
          "max_image_size": {"longest_edge": 364}})";

  /// The image's two sizes in turn: with its longest edge, and then stretched to whole tiles. Sides
  /// are truncated from the same quotients as in transformers, since a pixel may add a tile.
  std::array<ImageSize, 2> resized(ImageSize size) const {
    const auto with_longest = [](ImageSize from, int edge) {
      const double aspect = static_cast<double>(from.width) / from.height;
      return from.width >= from.height ? ImageSize{edge, static_cast<int>(edge / aspect)}
                                       : ImageSize{static_cast<int>(edge * aspect), edge};
    };
    ImageSize scaled = with_longest(size, longest_edge_);
    int& shorter = size.width >= size.height ? scaled.height : scaled.width;
    shorter = std::max(shorter + shorter % 2, 1);
    if (!splits_) return {scaled, tile_};
    const int side = tile_.width;
    const ImageSize tiled =
        with_longest(scaled, round_up(std::max(scaled.width, scaled.height), side));
    return {scaled, ImageSize{round_up(std::max(tiled.width, 1), side),
                              round_up(std::max(tiled.height, 1), side)}};
  }

  Resampling resampling_{};
  bool splits_ = true;
  int longest_edge_ = 0;
  ImageSize tile_;
  bool swaps_mlp_ = false;  ///< Early mmproj files give each of its matrices the other's name.
};

}  // namespace

std::unique_ptr<VisionFamily> make_smolvlm_vision(const std::filesystem::path& path,
                                                  const VisionSettings& settings,
                                                  const ModelConfig& decoder) {
  return std::make_unique<SmolVlmVision>(path, settings, decoder);
}

}  // namespace tokenmill
