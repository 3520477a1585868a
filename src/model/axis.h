#pragma once

#include <vector>

#include "formats/tensor.h"
#include "model/shard.h"

namespace tokenmill {

/// One dimension of a tensor, and the slices of it that this rank keeps.
struct Axis {
  /// All of it.
  Axis(int whole) : size(whole), kept{{0, whole}} {}
  Axis(int whole, const Shard& shard, Slice Shard::* part)
      : size(whole), kept{shard.*part}, divided_as(part) {}

  /// With each entry, such as a head, widened to `width`.
  Axis operator*(int width) const;
  /// With another after it, as in a fused projection.
  Axis operator+(const Axis& next) const;

  int kept_size() const;
  std::vector<int64_t> indices() const;

  int size;
  std::vector<Slice> kept;
  Slice Shard::* divided_as = nullptr;  ///< Null if every rank has all of it.
};

/// A view, unless several slices of columns are kept.
Tensor cut(Tensor tensor, const Axis& rows, const Axis& columns);

}  // namespace tokenmill
