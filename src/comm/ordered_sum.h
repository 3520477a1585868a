#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "comm/communicator.h"

namespace tokenmill {

/// Sums arrays over the ranks [first_rank, first_rank + ranks), each of which calls run(). Every
/// value is added in order of rank, which MPI's own reductions do not promise: they choose an order
/// by the array's length, so a row's bits would depend on its batch.
class OrderedSum {
 public:
  OrderedSum(Communicator& channel, int first_rank, int ranks, size_t most_values);

  /// Every rank's `values` become the sum. Allocates nothing.
  void run(std::span<float> values);

 private:
  Communicator& channel_;
  int first_rank_;
  int ranks_;
  std::vector<float> received_;
};

}  // namespace tokenmill
