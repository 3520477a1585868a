#include "model/vision/vision_tower.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/config_rules.h"
#include "model/weights.h"

namespace tokenmill {
namespace {

/// A piece takes each thread some tens of milliseconds, but has enough rows to keep products fast.
constexpr double kPieceOperations = 2e9;
constexpr int kPieceUnit = 96;
constexpr int kMaxPiecePatches = 12 * kPieceUnit;

/// A piece's part of an array that has as many values for each of the tile's patches.
std::span<float> values_of_piece(std::vector<float>& all, const Patches& piece) {
  const size_t width = all.size() / piece.grid.pixels();
  return std::span(all).subspan(piece.first * width, piece.count * width);
}

std::vector<float> patch_values(const Image& tile, const Patches& piece, const VisionShape& shape) {
  const int side = shape.patch_size;
  const int pixel_step = shape.channels_last ? Image::kChannels : 1;
  const int channel_step = shape.channels_last ? 1 : side * side;
  std::vector<float> values(static_cast<size_t>(piece.count) * shape.patch_values());
  for (int patch = 0; patch < piece.count; ++patch) {
    const auto [column, line] = piece[patch];
    float* pixel = &values[static_cast<size_t>(patch) * shape.patch_values()];
    for (int y = 0; y < side; ++y) {
      const uint8_t* byte = tile.at(column * side, line * side + y);
      for (int x = 0; x < side; ++x, pixel += pixel_step) {
        for (int channel = 0; channel < Image::kChannels; ++channel) {
          pixel[channel * channel_step] = shape.levels[channel][*byte++];
        }
      }
    }
  }
  return values;
}

/// As Backend::compute_rotations() lays them out.
std::vector<float> axial_rotations(const Patches& piece, const VisionShape& shape) {
  const std::vector<float>& frequencies = shape.blocks.rope_frequencies;
  const size_t pairs = 2 * frequencies.size();
  std::vector<float> rotations(2 * pairs * piece.count);
  for (int patch = 0; patch < piece.count; ++patch) {
    const auto [x, y] = piece[patch];
    float* cosine = &rotations[2 * pairs * patch];
    for (const int place : shape.columns_turn_first ? std::array{x, y} : std::array{y, x}) {
      for (const float frequency : frequencies) {
        const float angle = static_cast<float>(place) * frequency;
        cosine[pairs] = std::sin(angle);
        *cosine++ = std::cos(angle);
      }
    }
  }
  return rotations;
}

}  // namespace

VisionTower::VisionTower(VisionFamily& family, int max_rows, const ModelOptions& options,
                         ThreadPool& pool)
    : family_(family),
      shape_(family.shape()),
      options_(options),
      pool_(pool),
      max_patches_(checked_size("the vision tower", "the number of patches",
                                int64_t{max_rows} * shape_.merged_patches(), kMaxPositions)),
      buffers_(Scope{shape_.blocks, shard_, inventory_}) {
  const Scope root{shape_.blocks, shard_, inventory_};
  pixels_ = root.buffer("pixels", shape_.patch_values());
  family.declare(root);
  for (int block = 0; block < shape_.blocks.layers; ++block) {
    Scope scope = root.in("v.blk." + std::to_string(block));
    scope.layer = block;
    blocks_.emplace_back(scope, family.weights());
  }
  for (const TensorSpec& spec : inventory_.tensors()) {
    family.tensor(spec.name, spec.rows.size, spec.columns.size);
  }
}

void VisionTower::load() {
  if (backend_) return;
  // No GPU has attention in both directions. One block's keys are too few to be worth rounding.
  const bool is_reference = options_.backend.device == Device::reference;
  std::unique_ptr<Backend> backend = make_backend(
      {is_reference ? Device::reference : Device::cpu, KvType::f32, options_.backend.profile},
      pool_);
  load_inventory(inventory_, std::bind_front(&VisionFamily::tensor, &family_),
                 options_.quantization, *backend);
  backend->reserve_scratch(kMaxPiecePatches);
  for (const Inventory::Buffer& buffer : inventory_.buffers) {
    backend->allocate_buffer(kMaxPiecePatches, buffer.width);
  }
  if (const ModelConfig& config = shape_.blocks; config.layers > 0) {
    cache_ = backend->allocate_kv_cache({1, config.heads, config.kv_heads, config.head_dim},
                                        blocks_for(max_patches_), max_patches_);
  }
  backend_ = std::move(backend);
}

size_t VisionTower::tile_bytes(int rows) const {
  const ModelConfig& config = shape_.blocks;
  return sizeof(float) * rows * shape_.merged_patches() *
         (config.hidden_size + 4 * config.kv_heads * config.head_dim);
}

int VisionTower::piece_size(TileProgress::Stage stage, int patches) const {
  using Stage = TileProgress::Stage;
  const ModelConfig& config = shape_.blocks;
  const double width = config.hidden_size;
  const int merged = shape_.merged_patches();
  double products = width * shape_.patch_values();  // For each patch.
  if (stage == Stage::keys) products = 2 * width * config.kv_heads * config.head_dim;
  if (stage == Stage::attention) {
    products = 2 * (width + patches) * config.heads * config.head_dim +
               (config.gated_mlp ? 3 : 2) * width * config.intermediate_size;
  }
  if (stage == Stage::connector) products = width * (width * merged + shape_.output_size);
  const double wanted =
      std::min<double>(kPieceOperations * pool_.size() / (2 * products), kMaxPiecePatches);
  const int unit = wanted < kPieceUnit ? kPieceUnit / 3 : kPieceUnit;
  const int count = round_up(static_cast<int>(wanted) + 1, unit);
  const int size = std::min(count, kMaxPiecePatches);
  return stage == Stage::connector ? std::max(size / merged, 1) * merged : size;
}

void VisionTower::advance(const Image& tile, TileProgress& progress, std::vector<float>& rows) {
  using Stage = TileProgress::Stage;
  const ImageSize grid = {tile.size.width / shape_.patch_size,
                          tile.size.height / shape_.patch_size};
  if (grid.pixels() > max_patches_) {
    fail<UsageError>("the image has {} patches, and the model has room for {}", grid.pixels(),
                     max_patches_);
  }
  const auto patches = static_cast<int>(grid.pixels());
  const Patches piece = {
      grid, shape_.merge_size, progress.next_patch,
      std::min(piece_size(progress.stage, patches), patches - progress.next_patch)};
  if (progress.stage == Stage::embedding) embed(tile, piece, progress);
  if (progress.stage == Stage::keys) make_keys(piece, progress);
  if (progress.stage == Stage::attention) attend(piece, progress);
  if (progress.stage == Stage::connector) {
    const std::span<const float> made =
        family_.connect(*backend_, values_of_piece(progress.residual, piece),
                        piece.count / shape_.merged_patches());
    rows.insert(rows.end(), made.begin(), made.end());
  }
  progress.next_patch += piece.count;
  if (progress.next_patch == patches) next_stage(progress);
}

void VisionTower::next_stage(TileProgress& progress) {
  using Stage = TileProgress::Stage;
  progress.next_patch = 0;
  if (progress.stage == Stage::keys || progress.stage == Stage::connector) {
    progress.stage = progress.stage == Stage::keys ? Stage::attention : Stage::done;
    return;
  }
  if (progress.stage == Stage::attention) ++progress.block;
  progress.stage = progress.block < shape_.blocks.layers ? Stage::keys : Stage::connector;
  progress.cache_owner = ++owners_;
}

void VisionTower::embed(const Image& tile, const Patches& piece, TileProgress& progress) {
  const ModelConfig& config = shape_.blocks;
  progress.residual.resize(piece.grid.pixels() * config.hidden_size);
  progress.keys.resize(piece.grid.pixels() * config.kv_heads * config.head_dim);
  progress.values.resize(progress.keys.size());
  backend_->write(pixels_, patch_values(tile, piece, shape_));
  family_.embed(*backend_, pixels_, piece, values_of_piece(progress.residual, piece));
}

void VisionTower::make_keys(const Patches& piece, TileProgress& progress) {
  backend_->write(buffers_.residual, values_of_piece(progress.residual, piece));
  blocks_[progress.block].make_keys_and_values(*backend_, piece.count);
  std::ranges::copy(backend_->read(buffers_.keys, piece.count),
                    values_of_piece(progress.keys, piece).begin());
  std::ranges::copy(backend_->read(buffers_.values, piece.count),
                    values_of_piece(progress.values, piece).begin());
  // Once another tile has had the cache, it is filled again only when that is needed.
  if (piece.first == 0 || cache_owner_ == progress.cache_owner) {
    fill_cache(piece.grid, piece.first + piece.count, progress);
  }
}

void VisionTower::attend(const Patches& piece, TileProgress& progress) {
  fill_cache(piece.grid, static_cast<int>(piece.grid.pixels()), progress);
  begin_step(piece);
  const std::span<float> residual = values_of_piece(progress.residual, piece);
  backend_->write(buffers_.residual, residual);
  blocks_[progress.block].finish(*backend_, pool_, cache_, piece.count);
  std::ranges::copy(backend_->read(buffers_.residual, piece.count), residual.begin());
}

void VisionTower::fill_cache(ImageSize grid, int end, TileProgress& progress) {
  if (std::exchange(cache_owner_, progress.cache_owner) != progress.cache_owner)
    cached_patches_ = 0;
  while (cached_patches_ < end) {
    const Patches piece = {grid, shape_.merge_size, cached_patches_,
                           std::min(end - cached_patches_, kMaxPiecePatches)};
    begin_step(piece);
    backend_->write(buffers_.keys, values_of_piece(progress.keys, piece));
    backend_->write(buffers_.values, values_of_piece(progress.values, piece));
    blocks_[progress.block].store(*backend_, cache_);
    cached_patches_ += piece.count;
  }
}

void VisionTower::begin_step(const Patches& piece) {
  const auto patches = static_cast<int>(piece.grid.pixels());
  batch_.tokens.resize(piece.count);
  batch_.positions.resize(piece.count);
  std::iota(batch_.positions.begin(), batch_.positions.end(), piece.first);
  batch_.horizons.assign(piece.count, patches - 1);
  batch_.sequences.assign(1, {0, piece.count, 0});
  batch_.blocks.resize(blocks_for(patches));
  std::iota(batch_.blocks.begin(), batch_.blocks.end(), 0);
  backend_->begin_step(batch_);
  if (!shape_.blocks.rope_frequencies.empty()) {
    backend_->write(buffers_.rotations, axial_rotations(piece, shape_));
  }
}

void VisionTower::release_cache() {
  if (!backend_ || blocks_.empty()) return;
  cache_owner_ = 0;
  backend_->release_blocks(cache_, std::array{BlockRange{0, blocks_for(max_patches_)}});
}

}  // namespace tokenmill
