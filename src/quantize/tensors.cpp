#include "quantize/tensors.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "formats/half.h"
#include "formats/scaled_matrix.h"
#include "model/checkpoint/gguf_model.h"
#include "model/network.h"

namespace tokenmill::quantize {
namespace {

void read_values(const Tensor& tensor, int first_row, std::span<float> values) {
  dequantize_rows(tensor, first_row, static_cast<int>(values.size() / tensor.columns),
                  values.data());
  int unusable = 0;
  for (const float number : values) unusable += std::abs(number) <= kMaxHalf ? 0 : 1;
  if (unusable > 0) {
    fail("tensor '{}' holds NaN, infinity or a value beyond {}; the model is damaged", tensor.name,
         kMaxHalf);
  }
}

}  // namespace

std::vector<FileTensor> file_tensors(const ModelConfig& config) {
  std::vector<TensorSpec> specs = Network(config, whole_shard(config)).inventory.tensors();
  std::ranges::stable_sort(specs, {}, [&](const TensorSpec& spec) {
    return spec.layer < 0 ? config.layers : spec.layer;
  });
  const TensorLayout layout = gguf_layout(config);
  std::vector<FileTensor> tensors;
  std::map<std::string, size_t> indices;
  for (TensorSpec& spec : specs) {
    const StoredPlace place = stored_place(layout, config, spec);
    const auto [index, is_new] = indices.emplace(place.name, tensors.size());
    if (is_new) tensors.push_back({{place.name, DType::f32, place.shape}});
    tensors[index->second].parts.push_back(std::move(spec));
  }
  return tensors;
}

Matrix read_rows(const Checkpoint& checkpoint, const TensorSpec& spec, std::span<const int> rows) {
  const Tensor tensor = checkpoint.tensor(spec.name, spec.rows.size, spec.columns.size);
  Matrix values(static_cast<int>(rows.size()), spec.columns.size);
  // Packed checkpoints read far faster in runs of rows.
  for (size_t first = 0, count = 0; first < rows.size(); first += count) {
    count = 1;
    while (first + count < rows.size() && rows[first + count] == rows[first + count - 1] + 1)
      ++count;
    read_values(tensor, rows[first],
                values.values().subspan(first * spec.columns.size, count * spec.columns.size));
  }
  if (tensor.file != nullptr) tensor.file->release(tensor.file->bytes());
  return values;
}

Matrix read_rows(const Checkpoint& checkpoint, const TensorSpec& spec, int first, int count) {
  std::vector<int> rows(std::min(count, spec.rows.size - first));
  std::iota(rows.begin(), rows.end(), first);
  return read_rows(checkpoint, spec, rows);
}

bool has_quantized_matrices(const Checkpoint& checkpoint) {
  const ModelConfig& config = checkpoint.config();
  bool quantized = false;
  for (const TensorSpec& spec : Network(config, whole_shard(config)).inventory.tensors()) {
    quantized |= is_quantized(checkpoint.tensor(spec.name, spec.rows.size, spec.columns.size).type);
  }
  return quantized;
}

}  // namespace tokenmill::quantize
