#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/arena.h"
#include "formats/tensor.h"

namespace tokenmill {

enum class MatrixId : int32_t;

inline constexpr int kMaxAdapterRank = 512;

/// What a LoRA adapter adds to one matrix: scale * B A. Both factors are fp16, in panels of 16 of
/// their rows, and padded with zeros.
struct LowRank {
  static constexpr int kPanelRows = 16;

  int inputs = 0;  ///< Even, as is the rank.
  int rank = 0;
  int outputs = 0;
  float scale = 0;
  const uint16_t* a = nullptr;  ///< [panel of the rank][input][16].
  const uint16_t* b = nullptr;  ///< [panel of outputs][rank][16].

  float a_at(int row, int input) const;
  float b_at(int output, int column) const;
};

/// A LoRA adapter's weights, in the host's memory, by the matrices of the model it was read for.
class Adapter {
 public:
  /// Tied embeddings are one matrix with both uses, and each has a term of its own.
  enum class Use : uint8_t { product, lookup };

  /// `layout` stands for the model's list of matrices.
  explicit Adapter(uint64_t layout) : layout_(layout) {}

  /// What add() takes for a term of this shape.
  static size_t bytes_for(int64_t inputs, int64_t rank, int64_t outputs);

  /// `a` is rank by inputs, and `b` outputs by rank. Fails if a value is not finite.
  void add(MatrixId matrix, Use use, const Tensor& a, const Tensor& b, double scale);

  /// Null if it leaves the matrix alone.
  const LowRank* find(MatrixId matrix, Use use) const {
    const size_t index = index_of(matrix, use);
    return index < terms_.size() && terms_[index].rank > 0 ? &terms_[index] : nullptr;
  }

  uint64_t layout() const { return layout_; }
  size_t bytes() const { return bytes_; }

  /// Shows `visit` all that decides what it computes, a piece at a time.
  void for_each_piece(const std::function<void(std::span<const std::byte>)>& visit) const;

  /// Of those pieces. Requests share what is cached only if their adapters' are equal.
  std::array<unsigned char, 32> digest{};

 private:
  static size_t index_of(MatrixId matrix, Use use) {
    return 2 * static_cast<size_t>(matrix) + static_cast<size_t>(use);
  }

  uint64_t layout_;
  size_t bytes_ = 0;
  std::vector<LowRank> terms_;
  Arena arena_;
};

}  // namespace tokenmill
