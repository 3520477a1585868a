#pragma once

#include <array>

#include "backend/adapter.h"

namespace tokenmill::reference {

/// What an adapter adds to the outputs of one matrix, for one row.
class LowRankTerm {
 public:
  /// For a product. `term` may be null, and then it adds nothing.
  void shrink(const LowRank* term, const float* input, int count) {
    term_ = term;
    for (int i = 0; i < rank(); ++i) {
      shrunk_[i] = 0;
      for (int j = 0; j < count; ++j) shrunk_[i] += double{term->a_at(i, j)} * input[j];
    }
  }

  /// The same for a row that is looked up.
  void look_up(const LowRank* term, int token) {
    term_ = term;
    for (int i = 0; i < rank(); ++i) shrunk_[i] = term->a_at(i, token);
  }

  float added_to(float value, int output) const {
    if (term_ == nullptr) return value;
    double sum = 0;
    for (int i = 0; i < rank(); ++i) sum += term_->b_at(output, i) * shrunk_[i];
    return static_cast<float>(value + term_->scale * sum);
  }

 private:
  int rank() const { return term_ != nullptr ? term_->rank : 0; }

  const LowRank* term_ = nullptr;
  std::array<double, kMaxAdapterRank> shrunk_{};
};

}  // namespace tokenmill::reference
