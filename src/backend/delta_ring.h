#pragma once

#include "backend/op_shapes.h"
#include "base/batch.h"

namespace tokenmill {

/// How many positions' inputs a delta-rule layer keeps beside its state: those that the convolution
/// looks back on, and those that are not yet folded in.
constexpr int ring_positions(const DeltaShape& shape) {
  return shape.conv_width - 1 + kMaxUnfoldedRows;
}

}  // namespace tokenmill
