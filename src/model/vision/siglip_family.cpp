#include "model/vision/siglip_family.h"

#include <algorithm>

namespace tokenmill {
namespace {

struct PositionTap {
  int index;
  float weight;
};

/// Linear interpolation that keeps the table's ends at those of the axis.
std::array<PositionTap, 2> position_taps(int place, int size, int table_size) {
  const float at =
      static_cast<float>(place * (table_size - 1)) / static_cast<float>(std::max(size - 1, 1));
  const int below = static_cast<int>(at);
  const float beyond = at - static_cast<float>(below);
  return {{{below, 1 - beyond}, {std::min(below + 1, table_size - 1), beyond}}};
}

}  // namespace

SiglipFamily::SiglipFamily(const std::filesystem::path& path, const JsonFields& tower,
                           const ModelConfig& decoder)
    : VisionFamily(path, decoder) {
  read_block_sizes(tower);
  ModelConfig& blocks = shape_.blocks;
  blocks.layer_norm = blocks.qkv_bias = blocks.output_bias = blocks.mlp_bias = true;
  blocks.gated_mlp = false;
}

void SiglipFamily::declare_ends(const Scope& scope, int positions_side) {
  const int width = shape_.blocks.hidden_size;
  embedding_ = {
      scope.linear("v.patch_embd", width, shape_.patch_values(), true, Scope::Kind::unquantized),
      scope.buffer("residual", width)};
  positions_side_ = positions_side;
  positions_ = weights_.get("v.position_embd.weight", positions_side * positions_side, width);
  last_norm_ = scope.norm("v.post_ln", width);
  merged_ = scope.buffer("merged", width * shape_.merged_patches());
}

void SiglipFamily::add_projection(const Scope& scope, const char* module, int outputs,
                                  bool has_bias, Activation activation) {
  const int inputs =
      scope.inventory.width(projections_.empty() ? merged_ : projections_.back().buffer);
  projections_.push_back({scope.linear(module, outputs, inputs, has_bias, Scope::Kind::sensitive),
                          scope.buffer(module, outputs), false, activation});
}

void SiglipFamily::embed(Backend& backend, BufferId values, const Patches& patches,
                         std::span<float> residual) const {
  std::ranges::copy(read_product(backend, {"patches", values, 0, patches.count}, embedding_),
                    residual.begin());
  const size_t width = shape_.blocks.hidden_size;
  for (int patch = 0; patch < patches.count; ++patch) {
    const auto [x, y] = patches[patch];
    for (const PositionTap row : position_taps(y, patches.grid.height, positions_side_)) {
      for (const PositionTap column : position_taps(x, patches.grid.width, positions_side_)) {
        if (row.weight * column.weight == 0) continue;
        add_table_row(positions_, row.index * positions_side_ + column.index,
                      row.weight * column.weight, residual.subspan(patch * width, width));
      }
    }
  }
}

std::span<const float> SiglipFamily::connect(Backend& backend, std::span<const float> residual,
                                             int rows) const {
  const int patches = rows * shape_.merged_patches();
  const BufferId normalised = embedding_.buffer;
  backend.write(normalised, residual);
  normalise_rows(backend, last_norm_, shape_.blocks.hidden_size, normalised, normalised, patches);
  backend.write(merged_, backend.read(normalised, patches));
  BufferId last = merged_;
  for (const LinearOutput& projection : projections_) {
    backend.linear({"connector", last, 0, rows}, {&projection, 1});
    last = projection.buffer;
  }
  return backend.read(last, rows);
}

}  // namespace tokenmill
