#include "model/axis.h"

#include "base/error.h"
#include "formats/tensor_views.h"

namespace tokenmill {
namespace {

Tensor copy_columns(const Tensor& tensor, const Axis& columns) {
  if (tensor.scaled) fail("tensor {} cannot be cut in several places", tensor.name);
  const auto copy = std::make_shared<std::vector<std::byte>>();
  for (int64_t row = 0; row < tensor.rows; ++row) {
    for (const Slice slice : columns.kept) {
      const auto bytes = tensor.row(row).subspan(storage_bytes(tensor.type, slice.first),
                                                 storage_bytes(tensor.type, slice.count));
      copy->insert(copy->end(), bytes.begin(), bytes.end());
    }
  }
  return {.name = tensor.name,
          .type = tensor.type,
          .rows = tensor.rows,
          .columns = columns.kept_size(),
          .bytes = *copy,
          .owner = copy,
          .tensor_scales = tensor.tensor_scales};
}

}  // namespace

Axis Axis::operator*(int width) const {
  Axis widened = *this;
  widened.size *= width;
  for (Slice& slice : widened.kept) slice = {slice.first * width, slice.count * width};
  return widened;
}

Axis Axis::operator+(const Axis& next) const {
  Axis joined = *this;
  for (const Slice slice : next.kept) {
    if (joined.kept.back().end() == size + slice.first) {
      joined.kept.back().count += slice.count;
    } else {
      joined.kept.push_back({size + slice.first, slice.count});
    }
  }
  joined.size += next.size;
  return joined;
}

int Axis::kept_size() const {
  int count = 0;
  for (const Slice slice : kept) count += slice.count;
  return count;
}

std::vector<int64_t> Axis::indices() const {
  std::vector<int64_t> all;
  for (const Slice slice : kept) {
    for (int index = slice.first; index < slice.end(); ++index) all.push_back(index);
  }
  return all;
}

Tensor cut(Tensor tensor, const Axis& rows, const Axis& columns) {
  tensor = rows.kept.size() == 1
               ? slice_rows(std::move(tensor), rows.kept[0].first, rows.kept[0].count)
               : select_rows(std::move(tensor), rows.indices());
  if (columns.kept.size() > 1) return copy_columns(tensor, columns);
  return slice_columns(std::move(tensor), columns.kept[0].first, columns.kept[0].count);
}

}  // namespace tokenmill
