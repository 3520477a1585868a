#pragma once

#include <vector>

#include "formats/tensor.h"
#include "model/shard.h"

namespace tokenmill {

/// One dimension of a tensor, and the slices of it that this rank keeps.
struct Axis {
  /// All of it.
  Axis(int whole) : Axis(whole, {0, whole}) {}
  Axis(int whole, Slice slice) : size(whole), kept{slice} {}

  /// With each entry, such as a head, widened to `width`.
  Axis operator*(int width) const;
  /// With another after it, as in a fused projection.
  Axis operator+(const Axis& next) const;

  std::vector<int64_t> indices() const;

  int size;
  std::vector<Slice> kept;
};

/// A view, unless several slices of columns are kept.
Tensor cut(Tensor tensor, const Axis& rows, const Axis& columns);

}  // namespace tokenmill
