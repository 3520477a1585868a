#include "model/vision/gemma4_family.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "model/families/json_settings.h"

namespace tokenmill {

Gemma4Family::Gemma4Family(const std::filesystem::path& path, const VisionSettings& settings,
                           const ModelConfig& decoder)
    : VisionFamily(path, decoder), resampling_(read_resampling(settings.processor)) {
  read_levels(settings.processor.with_defaults(
      R"({"do_normalize": false, "image_mean": 0, "image_std": 1})"));
  shape_.channels_last = !weights_.is_mmproj();
  shape_.tile_rows = read_size(settings.processor, "max_soft_tokens", 1120, 280);
  if (weights_.is_mmproj()) {
    // GGUF does not say. The published models are causal if they have per-layer embeddings.
    shape_.is_bidirectional = decoder.layer_input_size == 0;
    return;
  }
  const JsonFields text = settings.model.object("text_config").value_or(settings.model);
  shape_.is_bidirectional = text.string("use_bidirectional_attention") == "vision";
}

ImageSize Gemma4Family::resized(ImageSize size) const {
  const int most = shape_.tile_rows;
  const double factor = std::sqrt(static_cast<double>(most) * square() * square() /
                                  static_cast<double>(size.pixels()));
  ImageSize grid = {static_cast<int>(factor * size.width / square()),
                    static_cast<int>(factor * size.height / square())};
  if (grid.height == 0) grid = {std::clamp(size.width / size.height, 1, most), 1};
  if (grid.width == 0) grid = {1, std::clamp(size.height / size.width, 1, most)};
  return {grid.width * square(), grid.height * square()};
}

ImageLayout Gemma4Family::layout(ImageSize size) const {
  const ImageSize tile = resized(size);
  const ImageSize grid = {tile.width / square(), tile.height / square()};
  const auto rows = static_cast<int>(grid.pixels());
  return {.text = "<|image>" + repeated_token(placeholder(), rows) + "<image|>",
          .rows = rows,
          .grid = grid,
          .tile_bytes = resize_bytes(size, tile)};
}

std::vector<Image> Gemma4Family::tiles(Image image) const {
  std::vector<Image> tiles;
  tiles.push_back(resize(image, resized(image.size), resampling_));
  return tiles;
}

void Gemma4Family::declare_ends(const Scope& scope, bool axes_alternate) {
  constexpr const char* kPositions = "v.position_embd.weight";
  const int width = shape_.blocks.hidden_size;
  // The longest side is that of an image of one line.
  const int64_t needed = int64_t{2} * shape_.tile_rows * shape_.merge_size;
  const std::optional<Tensor> stored = weights_.find(kPositions);
  positions_ = weights_.get(kPositions, std::max(stored ? stored->rows : 0, needed), width);
  axes_alternate_ = axes_alternate;
  normalised_ = scope.buffer("normalised", width);
  projection_ = {
      scope.linear("mm.input_projection", shape_.output_size, width, false, Scope::Kind::sensitive),
      scope.buffer("output", shape_.output_size)};
}

void Gemma4Family::add_positions(const Patches& patches, std::span<float> residual) const {
  const size_t width = shape_.blocks.hidden_size;
  for (int patch = 0; patch < patches.count; ++patch) {
    const auto [x, y] = patches[patch];
    const std::span<float> row = residual.subspan(patch * width, width);
    add_table_row(positions_, axes_alternate_ ? 2 * x : x, 1, row);
    add_table_row(positions_, axes_alternate_ ? 2 * y + 1 : positions_.rows / 2 + y, 1, row);
  }
}

std::span<const float> Gemma4Family::project(Backend& backend, std::span<float> rows) const {
  const size_t width = shape_.blocks.hidden_size;
  for (size_t first = 0; first < rows.size(); first += width) {
    const std::span<float> row = rows.subspan(first, width);
    double squares = 0;
    for (const double value : row) squares += value * value;
    const auto factor = static_cast<float>(
        1 / std::sqrt(squares / static_cast<double>(width) + shape_.blocks.norm_epsilon));
    for (float& value : row) value *= factor;
  }
  backend.write(normalised_, rows);
  return read_product(backend, {"connector", normalised_, 0, static_cast<int>(rows.size() / width)},
                      projection_);
}

}  // namespace tokenmill
