#pragma once

#include "backend/op_shapes.h"
#include "base/batch.h"

namespace tokenmill {

/// How many positions' inputs a recurrent layer keeps beside its state: those that the convolution
/// looks back on, and those that are not yet folded in.
constexpr int ring_positions(const RecurrentShape& shape) {
  return shape.conv_width - 1 + kMaxUnfoldedRows;
}

/// For one position. Each value of the matrices decays, is added to and is read, twice by the delta
/// rule.
constexpr double state_operations(const RecurrentShape& shape) {
  const double each = shape.kind == RecurrentShape::Kind::delta_rule ? 7 : 5;
  return each * shape.value_heads * shape.key_dim * shape.value_dim;
}

}  // namespace tokenmill
