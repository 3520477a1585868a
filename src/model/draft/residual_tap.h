#pragma once

#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "model/draft/state_pool.h"

namespace tokenmill {

/// Sees a decoder's residual at chosen layers, and makes a state of it for each position.
class ResidualTap {
 public:
  /// As a layer: the last one's output after the final norm.
  static constexpr int kFinalNorm = std::numeric_limits<int>::max();

  ResidualTap(std::vector<int> tapped, int width) : layers(std::move(tapped)), states(width) {}
  virtual ~ResidualTap() = default;

  /// The rows from `first_row` on, as they enter `layers[index]`.
  virtual void take(int index, int first_row, std::span<const float> rows) = 0;

  /// All of the batch's rows have been taken, and go to `states`.
  virtual void keep(const Batch& batch) = 0;

  const std::vector<int> layers;  ///< Ascending. The count of layers stands for the last's output.
  StatePool states;               ///< The decoder reserves and releases it with its own blocks.
  std::string state_identity;     ///< Of how the states are made.
};

}  // namespace tokenmill
