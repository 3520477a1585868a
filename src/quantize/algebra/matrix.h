#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tokenmill::quantize {

/// A rectangle of floats that someone else owns.
template <typename Float>
struct BasicView {
  Float* data;
  int rows;
  int columns;
  ptrdiff_t stride;

  Float* operator[](int row) const { return data + row * stride; }
  std::span<Float> row(int index) const { return {(*this)[index], static_cast<size_t>(columns)}; }
  BasicView row_range(int first, int count) const {
    return {(*this)[first], count, columns, stride};
  }
  BasicView column_range(int first, int count) const { return {data + first, rows, count, stride}; }
  operator BasicView<const float>() const { return {data, rows, columns, stride}; }
};

using View = BasicView<float>;
using ConstView = BasicView<const float>;

/// Rows of floats, which start as zeros unless they are given.
class Matrix {
 public:
  Matrix() = default;
  Matrix(int rows, int columns)
      : rows_(rows), columns_(columns), values_(static_cast<size_t>(rows) * columns) {}
  Matrix(std::span<const float> values, int columns)
      : rows_(static_cast<int>(values.size() / columns)),
        columns_(columns),
        values_(values.begin(), values.end()) {}

  int rows() const { return rows_; }
  int columns() const { return columns_; }

  float* operator[](int row) { return view()[row]; }
  const float* operator[](int row) const { return view()[row]; }
  std::span<float> values() { return values_; }
  std::span<const float> values() const { return values_; }

  View view() { return {values_.data(), rows_, columns_, columns_}; }
  ConstView view() const { return {values_.data(), rows_, columns_, columns_}; }
  operator View() { return view(); }
  operator ConstView() const { return view(); }

 private:
  int rows_ = 0;
  int columns_ = 0;
  std::vector<float> values_;
};

Matrix transposed(ConstView source);
Matrix select_rows(ConstView source, std::span<const int> rows);
void scale_rows(View matrix, std::span<const float> factors);
void scale_columns(View matrix, std::span<const float> factors);

double dot(std::span<const float> left, std::span<const float> right);
inline double squared_norm(std::span<const float> values) {
  return dot(values, values);
}

}  // namespace tokenmill::quantize
