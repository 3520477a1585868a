#pragma once

#include <span>
#include <vector>

#include "backend/cpu/product_tiles.h"

namespace tokenmill::cpu {

/// Chooses each row's experts and sorts the choices by expert. A slot is one row at one expert
/// that this process holds; an expert's slots are in order of row, and cut into chunks.
class ExpertRouting {
 public:
  struct Choice {
    int expert;
    float weight;
    int slot;  ///< -1 if the expert is not held.
  };

  struct Chunk {
    int expert;  ///< Among those held.
    int first_slot;
    int rows;
  };

  static size_t scratch_bytes(int experts, int choices);
  void reserve(int experts, int choices);

  /// As in an ExpertSet. The vectors may be null.
  struct Rules {
    ExpertShape shape;
    const float* selection_bias;
    const float* scales;
  };

  /// `scores` holds the router's outputs, and is overwritten. Experts [first, first + held) are
  /// held.
  void route(float* scores, int rows, const Rules& rules, int first, int held, ThreadPool& pool);

  /// In order of expert.
  std::span<const Chunk> chunks() const { return chunks_; }
  int slots() const { return slots_; }
  const Chunk& chunk_of(int slot) const { return chunks_[slot_chunks_[slot]]; }

  std::span<const Choice> choices_of(int row) const {
    return std::span(choices_).subspan(static_cast<size_t>(row) * chosen_, chosen_);
  }

  WeightedRows rows_of(const Chunk& chunk) const {
    return {&slot_rows_[chunk.first_slot], &slot_weights_[chunk.first_slot]};
  }

 private:
  void sort_choices(int rows, int first, int held);

  int chosen_ = 0;
  int slots_ = 0;
  std::vector<Choice> choices_;
  std::vector<Chunk> chunks_;
  std::vector<int> next_slots_;  ///< For each expert that is held.
  std::vector<int32_t> slot_rows_;
  std::vector<float> slot_weights_;
  std::vector<int> slot_chunks_;
};

}  // namespace tokenmill::cpu
