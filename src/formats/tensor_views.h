#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/tensor.h"

// Parts and rearrangements of tensors of any type. They compose, and copy no matrix unless noted.
namespace tokenmill {

/// Row i of the result is row `rows[i]` of `tensor`.
Tensor select_rows(Tensor tensor, std::vector<int64_t> rows);

Tensor slice_rows(Tensor tensor, int64_t first, int64_t count);

/// The columns that stay together: a block, or a group that shares a scale. All of them if the
/// groups are scattered, as with act-order.
int64_t column_granule(const Tensor& tensor);

/// Fails unless each end of the slice is a multiple of column_granule() or the tensor's end.
Tensor slice_columns(Tensor tensor, int64_t first, int64_t count);

/// For a floating-point tensor. One whose rows were selected or transposed is copied first.
Tensor transposed(Tensor tensor);

/// A copy of a floating-point tensor, with its values in order.
Tensor contiguous(const Tensor& tensor);

/// Every value, row after row.
std::vector<float> tensor_values(const Tensor& tensor);

/// An fp32 copy of a matrix of any type.
Tensor dequantized(const Tensor& tensor);

/// A vector that owns its values.
Tensor vector_tensor(std::string name, std::vector<float> values);

/// For each row in Hugging Face's order, its place in a file that alternates the two rotary halves
/// of each head, as GGUF does for Llama's queries and keys.
std::vector<int64_t> interleaved_rotary_order(int64_t rows, int head_dim);

}  // namespace tokenmill
