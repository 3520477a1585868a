#pragma once

#include <vector>

#include "model/layers/inventory.h"

namespace tokenmill {

/// A rotated product's error grows with the norms of its inputs and of its weights, and a few
/// inputs or columns can hold most of either. The product of the norms is least when each input is
/// as large as its column. Input sizes are estimated from what makes the inputs, with no
/// calibration.
struct Smoothing {
  /// What to multiply each of the matrix's inputs by.
  std::vector<float> factors(MatrixId id, ThreadPool& pool) const;

  const Inventory& inventory;
  const std::vector<MatrixSource>& matrices;
  const std::vector<std::vector<float>>& vectors;
  /// Beside 4-bit matrices, the errors of the sensitive ones, which have 8 bits, do not count.
  bool is_all_int8 = true;
};

}  // namespace tokenmill
