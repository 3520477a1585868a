#include "model/image_rows.h"

#include <algorithm>
#include <cmath>

namespace tokenmill {

void place_given_rows(const Batch& batch, std::span<float> embeddings) {
  const size_t width = embeddings.size() / batch.rows();
  for (const Batch::GivenRows& given : batch.given_rows) {
    std::copy_n(given.values, given.row_count * width, &embeddings[given.first_row * width]);
  }
}

void apply_rotary_positions(const Batch& batch, const ModelConfig& config,
                            std::span<float> rotations) {
  const size_t pairs = config.rope_frequencies.size();
  for (const auto& [row, axes] : batch.rotary_positions) {
    const std::span<float> values = rotations.subspan(2 * pairs * row, 2 * pairs);
    for (size_t i = 0; i < pairs; ++i) {
      const float angle =
          static_cast<float>(axes[config.rope_axes[i]]) * config.rope_frequencies[i];
      values[i] = std::cos(angle) * config.rope_magnitude;
      values[pairs + i] = std::sin(angle) * config.rope_magnitude;
    }
  }
}

}  // namespace tokenmill
