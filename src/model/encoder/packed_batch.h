#pragma once

#include <span>

#include "base/batch.h"

namespace tokenmill {

/// Whole sequences back to back, with no padding. Each row sees all of its own sequence.
class PackedBatch {
 public:
  /// Both return the sequence's first row. The second is for rows that are given as embeddings.
  int add(std::span<const TokenId> tokens);
  int add(int rows);

  /// Asks for one row's result, in ascending order. A batch that asks for none gets them all.
  void want(int row) { batch_.logit_rows.push_back(row); }

  void clear() { batch_.clear(); }
  int rows() const { return batch_.rows(); }
  const Batch& batch() const { return batch_; }

 private:
  Batch batch_;
};

}  // namespace tokenmill
