#include "model/vision/vision_encoder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "formats/damage.h"
#include "model/fingerprint.h"
#include "model/vision/mmproj.h"
#include "model/vision/vision_tower.h"

namespace tokenmill {
namespace {

MakeVisionFamily vision_family_of(std::string_view model_type) {
  if (model_type == "idefics3" || model_type == "smolvlm") return make_smolvlm_vision;
  if (model_type == "qwen3_5" || model_type == "qwen3_5_moe") return make_qwen3_5_vision;
  if (model_type == "gemma4") return make_gemma4_vision;
  return model_type == "gemma4_unified" ? make_gemma4_unified_vision : nullptr;
}

class TileByTile final : public ImageEncoding {
 public:
  TileByTile(VisionTower& tower, std::vector<Image> tiles, size_t values)
      : tower_(tower), tiles_(std::move(tiles)) {
    rows_.reserve(values);
  }

  bool advance() override {
    if (next_ == tiles_.size()) return true;
    tower_.advance(tiles_[next_], progress_, rows_);
    if (progress_.stage != TileProgress::Stage::done) return false;
    progress_ = {};
    tiles_[next_] = {};
    if (++next_ < tiles_.size()) return false;
    tower_.release_cache();
    return true;
  }

  std::vector<float> take_rows() override { return std::move(rows_); }

 private:
  VisionTower& tower_;
  std::vector<Image> tiles_;
  size_t next_ = 0;
  TileProgress progress_;
  std::vector<float> rows_;
};

class TowerEncoder final : public VisionEncoder {
 public:
  TowerEncoder(const std::filesystem::path& path, const VisionSettings& settings,
               const ModelConfig& decoder, const ModelOptions& options, ThreadPool& pool)
      : path_(path),
        options_(options),
        processor_(settings.processor_text),
        family_(vision_family_of(settings.model_type)(path, settings, decoder)),
        tower_(*family_, std::min(family_->shape().tile_rows, decoder.max_positions), options,
               pool) {}

  std::string_view placeholder() const override { return family_->placeholder(); }

  int most_bidirectional_rows() const override {
    return family_->shape().is_bidirectional ? family_->shape().tile_rows : 0;
  }

  std::string identity() const override {
    std::string identity =
        fmt::format("{} {}", static_cast<int>(options_.quantization), processor_);
    // A folder's weights are in the decoder's own identity.
    if (!family_->weights().is_mmproj()) return identity;
    std::optional<std::filesystem::path> memo = weight_cache_path(path_, {});
    if (memo) memo->replace_extension(".fingerprint");
    ThreadPool alone(1);
    return fmt::format("{:016x} {}", fingerprint_files(std::array{path_}, memo, alone), identity);
  }

  ImageLayout layout(ImageSize size) const override {
    const VisionShape& shape = family_->shape();
    ImageLayout layout = family_->layout(size);
    layout.is_bidirectional = shape.is_bidirectional;
    const size_t row_bytes = static_cast<size_t>(shape.patch_values()) * shape.merged_patches() +
                             sizeof(float) * shape.output_size;
    layout.encoding_bytes =
        layout.rows * row_bytes + tower_.tile_bytes(std::min(layout.rows, shape.tile_rows));
    return layout;
  }

  std::vector<Image> tiles(Image image) const override { return family_->tiles(std::move(image)); }

  std::unique_ptr<ImageEncoding> encode(std::vector<Image> tiles) override {
    tower_.load();
    const VisionShape& shape = family_->shape();
    const int square = shape.patch_size * shape.merge_size;
    size_t rows = 0;
    for (const Image& tile : tiles)
      rows += (tile.size.width / square) * (tile.size.height / square);
    return std::make_unique<TileByTile>(tower_, std::move(tiles), rows * shape.output_size);
  }

 private:
  std::filesystem::path path_;
  ModelOptions options_;
  std::string processor_;
  std::unique_ptr<VisionFamily> family_;
  VisionTower tower_;
};

Vision open_folder_vision(const std::filesystem::path& folder, const ModelConfig& decoder,
                          const ModelOptions& options, ThreadPool& pool,
                          std::string_view overrides) {
  const std::optional<std::string> type = vision_model_type(folder);
  if (!type) return {.refusal = "it has no vision part"};
  if (vision_family_of(*type) == nullptr) {
    return {.refusal = fmt::format("the vision part of {} is not supported (supported: SmolVLM, "
                                   "Qwen3.5, Gemma 4)",
                                   quoted_name(*type))};
  }
  return {std::make_unique<TowerEncoder>(folder, read_vision_settings(folder, overrides), decoder,
                                         options, pool)};
}

Vision open_mmproj_vision(const std::filesystem::path& model, const ModelConfig& decoder,
                          const ModelOptions& options, ThreadPool& pool,
                          std::string_view overrides) {
  std::string refusal;
  for (const std::filesystem::path& file : find_mmproj_files(model)) {
    try {
      const VisionSettings settings = read_mmproj_settings(file, model, decoder, overrides);
      auto encoder = std::make_unique<TowerEncoder>(file, settings, decoder, options, pool);
      log_info("images are read with {}", file.filename().string());
      return {std::move(encoder)};
    } catch (const Error& error) {
      if (refusal.empty()) refusal = error.what();
    }
  }
  return {.refusal = refusal.empty() ? "there is no mmproj file beside its GGUF file" : refusal};
}

}  // namespace

Vision open_vision(const std::filesystem::path& model, const ModelConfig& decoder,
                   const ModelOptions& options, ThreadPool& pool,
                   std::string_view processor_settings) {
  if (options.random_weights) return {.refusal = "its weights are random"};
  try {
    ModelOptions own = options;
    own.quantization = rounding_for(options.quantization, decoder);
    // Four bits make a tower's errors several times larger, and its time goes to arithmetic anyway.
    if (own.quantization == Quantization::int4) own.quantization = Quantization::int8;
    const auto open = is_gguf(model) ? open_mmproj_vision : open_folder_vision;
    return open(model, decoder, own, pool, processor_settings);
  } catch (const Error& error) {
    log_warning("the model will take no images: {}", error.what());
    return {.refusal = error.what()};
  }
}

}  // namespace tokenmill
