#pragma once

#include <array>

#include "model/layers/layer.h"

namespace tokenmill {

/// Attention to an encoder's rows. The batch's tables name the blocks that hold their keys and
/// values, and its horizons the last of them.
class CrossAttention final : public Layer {
 public:
  explicit CrossAttention(const Scope& scope);

  /// Stores the keys and values of the encoder's rows, which are the batch's.
  void store(Backend& backend, BufferId encoded, int rows, const CachePlace& place) const;

  Output forward(Backend& backend, const Input& input) const override;

  /// They hold what the last store() and forward() made, until another layer runs.
  BufferId keys() const { return op_.keys; }
  BufferId queries() const { return op_.queries; }

 private:
  std::array<LinearOutput, 1> query_;
  std::array<LinearOutput, 2> key_and_value_;
  Attention op_;
  Output output_;
};

}  // namespace tokenmill
