#include "formats/tensor_views.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "formats/damage.h"
#include "formats/scaled_matrix.h"

namespace tokenmill {
namespace {

size_t stride_of(const Tensor& tensor) {
  return tensor.row_stride != 0 ? tensor.row_stride : storage_bytes(tensor.type, tensor.columns);
}

template <size_t ValueBytes>
void gather_values(const std::byte* source, size_t stride, std::span<std::byte> target) {
  for (size_t at = 0; at < target.size(); at += ValueBytes, source += stride) {
    std::memcpy(&target[at], source, ValueBytes);
  }
}

}  // namespace

std::span<const std::byte> Tensor::row(int64_t index, std::vector<std::byte>& room) const {
  if (column_stride == 0) return row(index);
  room.resize(storage_bytes(type, columns));
  const std::byte* first = &bytes[stored_index(index) * row_stride];
  (type == DType::f32 ? gather_values<4> : gather_values<2>)(first, column_stride, room);
  return room;
}

Tensor select_rows(Tensor tensor, std::vector<int64_t> rows) {
  tensor.rows = std::ssize(rows);
  for (int64_t& row : rows) {
    row = tensor.scaled ? tensor.scaled->stored_output(row) : tensor.stored_index(row);
  }
  if (!tensor.scaled) {
    tensor.row_order = std::make_shared<const std::vector<int64_t>>(std::move(rows));
    return tensor;
  }
  ScaledMatrix matrix = *tensor.scaled;
  matrix.outputs = tensor.rows;
  matrix.output_order = std::move(rows);
  tensor.scaled = std::make_shared<const ScaledMatrix>(std::move(matrix));
  return tensor;
}

Tensor slice_rows(Tensor tensor, int64_t first, int64_t count) {
  if (first == 0 && count == tensor.rows) return tensor;
  if (tensor.tensor_scales.size() > 1 && !tensor.row_order &&
      first % tensor.stacked_rows + count <= tensor.stacked_rows) {
    tensor.tensor_scales = std::vector{tensor.tensor_scale(first)};
  }
  if (tensor.scaled || tensor.row_order || tensor.tensor_scales.size() > 1) {
    std::vector<int64_t> rows(count);
    std::iota(rows.begin(), rows.end(), first);
    return select_rows(std::move(tensor), std::move(rows));
  }
  tensor.bytes = tensor.bytes.subspan(first * stride_of(tensor));
  tensor.rows = count;
  return tensor;
}

int64_t column_granule(const Tensor& tensor) {
  if (!has_separate_scales(tensor.type)) return info(tensor.type).block_values;
  if (!tensor.scaled->input_order.empty()) return tensor.columns;
  return tensor.scaled->groups() == 1 ? 32 : tensor.scaled->group_inputs;
}

Tensor slice_columns(Tensor tensor, int64_t first, int64_t count) {
  if (first == 0 && count == tensor.columns) return tensor;
  const int64_t granule = column_granule(tensor);
  if (first % granule != 0 || (count % granule != 0 && first + count != tensor.columns)) {
    fail("tensor {} cannot be cut to columns {} to {}: it is quantized {} columns at a time",
         quoted_name(tensor.name), first, first + count - 1, granule);
  }
  if (tensor.scaled) {
    ScaledMatrix matrix = *tensor.scaled;
    PackedCodes& codes = matrix.codes;
    codes.bytes = codes.bytes.subspan(
        codes.across_outputs ? first * codes.line_step : first / 32 * codes.bits * codes.word_step);
    matrix.first_group += first / matrix.group_inputs;
    matrix.inputs = count;
    matrix.group_inputs = std::min(matrix.group_inputs, count);
    tensor.scaled = std::make_shared<const ScaledMatrix>(std::move(matrix));
  } else {
    tensor.row_stride = stride_of(tensor);
    tensor.bytes =
        tensor.bytes.subspan(tensor.column_stride != 0 ? first * tensor.column_stride
                                                       : storage_bytes(tensor.type, first));
  }
  tensor.columns = count;
  return tensor;
}

Tensor transposed(Tensor tensor) {
  if (tensor.row_order || tensor.column_stride != 0) tensor = contiguous(tensor);
  tensor.column_stride = stride_of(tensor);
  tensor.row_stride = storage_bytes(tensor.type, 1);
  std::swap(tensor.rows, tensor.columns);
  return tensor;
}

Tensor contiguous(const Tensor& tensor) {
  const auto copy = std::make_shared<std::vector<std::byte>>();
  copy->reserve(storage_bytes(tensor.type, tensor.rows * tensor.columns));
  std::vector<std::byte> room;
  for (int64_t index = 0; index < tensor.rows; ++index) {
    const std::span<const std::byte> row = tensor.row(index, room);
    copy->insert(copy->end(), row.begin(), row.end());
  }
  return {.name = tensor.name,
          .type = tensor.type,
          .rows = tensor.rows,
          .columns = tensor.columns,
          .bytes = *copy,
          .owner = copy};
}

std::vector<float> tensor_values(const Tensor& tensor) {
  std::vector<float> values(tensor.rows * tensor.columns);
  dequantize_rows(tensor, 0, static_cast<int>(tensor.rows), values.data());
  return values;
}

Tensor vector_tensor(std::string name, std::vector<float> values) {
  const auto owned = std::make_shared<const std::vector<float>>(std::move(values));
  return {.name = std::move(name),
          .rows = 1,
          .columns = std::ssize(*owned),
          .bytes = std::as_bytes(std::span(*owned)),
          .owner = owned};
}

Tensor dequantized(const Tensor& tensor) {
  Tensor copy = vector_tensor(tensor.name, tensor_values(tensor));
  copy.rows = tensor.rows;
  copy.columns = tensor.columns;
  return copy;
}

std::vector<int64_t> interleaved_rotary_order(int64_t rows, int head_dim) {
  std::vector<int64_t> order(rows);
  const int64_t half = head_dim / 2;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t within = row % head_dim;
    order[row] = row - within + within % half * 2 + within / half;
  }
  return order;
}

}  // namespace tokenmill
