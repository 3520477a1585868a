#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "formats/dtype.h"

namespace tokenmill {

struct ScaledMatrix;

/// A view of a matrix: `rows` outputs of `columns` inputs each. A vector is one row. Read it with
/// row() or dequantize_rows(), since `bytes` may hold more than the view, in another order.
struct Tensor {
  std::string name;
  DType type = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  std::span<const std::byte> bytes;  ///< Not aligned.
  const MappedFile* file = nullptr;  ///< The mapping that holds `bytes`, if one does.
  size_t row_stride = 0;             ///< Bytes from one row to the next, if not back to back.
  /// Takes the place of `bytes` and row() where the file keeps the scales apart from the codes.
  std::shared_ptr<const ScaledMatrix> scaled = nullptr;
  /// Where `bytes` keeps each row; null if in order.
  std::shared_ptr<const std::vector<int64_t>> row_order = nullptr;
  std::shared_ptr<const void> owner = nullptr;  ///< Of `bytes` that were computed.
  /// For a quantized matrix, or for each matrix of a stack, which then have `stacked_rows` each.
  std::vector<TensorScale> tensor_scales = {};
  int64_t stacked_rows = 0;
  size_t column_stride = 0;  ///< Bytes from one value of a row to the next, in a transposed view.

  int64_t stored_index(int64_t index) const { return row_order ? (*row_order)[index] : index; }

  TensorScale tensor_scale(int64_t index) const {
    if (tensor_scales.empty()) return {};
    return tensor_scales[tensor_scales.size() > 1 ? stored_index(index) / stacked_rows : 0];
  }

  /// Not for a transposed view.
  std::span<const std::byte> row(int64_t index) const {
    const size_t size = storage_bytes(type, columns);
    return bytes.subspan(stored_index(index) * (row_stride != 0 ? row_stride : size), size);
  }

  /// A transposed view's row is gathered in `room`.
  std::span<const std::byte> row(int64_t index, std::vector<std::byte>& room) const;
};

}  // namespace tokenmill
