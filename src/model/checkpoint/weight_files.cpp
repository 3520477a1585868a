#include "model/checkpoint/weight_files.h"

#include <algorithm>

#include "base/error.h"
#include "formats/damage.h"
#include "formats/half.h"
#include "formats/scaled_layouts.h"
#include "formats/scaled_matrix.h"

namespace tokenmill {

SafetensorsFolder::SafetensorsFolder(const std::filesystem::path& folder) {
  const auto open = [&](const std::string& name) {
    if (shards_.contains(name)) return;
    files_.push_back(folder / name);
    shards_.try_emplace(name, files_.back());
  };
  if (exists(folder / kSafetensorsName)) {
    open(std::string(kSafetensorsName));
  } else if (exists(folder / kSafetensorsIndexName)) {
    files_.push_back(folder / kSafetensorsIndexName);
    weight_map_ = read_weight_map(files_.back());
    for (const auto& [tensor, shard] : weight_map_) open(shard);
  } else if (exists(folder / "pytorch_model.bin") ||
             exists(folder / "pytorch_model.bin.index.json")) {
    fail("{} has only PyTorch .bin weights, which are not supported; save the model as safetensors",
         folder.string());
  } else {
    fail("{} has no weights: neither {} nor {}", folder.string(), kSafetensorsName,
         kSafetensorsIndexName);
  }
}

std::optional<StoredArray> SafetensorsFolder::array(const std::string& name) const {
  if (shards_.contains(std::string(kSafetensorsName)) && weight_map_.empty()) {
    return shards_.begin()->second.array(name);
  }
  const auto listed = weight_map_.find(name);
  if (listed == weight_map_.end()) return std::nullopt;
  const SafetensorsFile& shard = shards_.at(listed->second);
  std::optional<StoredArray> found = shard.array(name);
  if (!found) fail("{} lacks tensor '{}', which the index puts there", shard.path().string(), name);
  return found;
}

std::optional<Tensor> SafetensorsFolder::tensor(
    const std::string& name, const std::optional<StoredQuantization>& quantization, int64_t rows,
    int64_t columns) const {
  // A module that the quantizer skipped has a plain weight, whatever rule made it do so.
  if (quantization && rows > 1) {
    const auto arrays = [this](const std::string& part) { return array(part); };
    if (auto scaled = find_scaled_matrix(*quantization, arrays, name, rows, columns)) return scaled;
  }
  const std::optional<StoredArray> found = array(name);
  return found ? std::optional(found->floats()) : std::nullopt;
}

WeightFiles::WeightFiles(std::filesystem::path path) : path_(std::move(path)) {
  if (is_gguf(path_)) {
    gguf_.emplace(path_, GgufFile::Parts::all);
  } else {
    folder_.emplace(path_);
  }
}

std::optional<Tensor> WeightFiles::find(const std::string& name) const {
  if (folder_) {
    std::optional<StoredArray> found = folder_->array(name);
    // As in transformers, which still opens the first BERT checkpoints.
    const std::string module = name.substr(0, name.rfind('.'));
    if (!found && module.ends_with("LayerNorm")) {
      found = folder_->array(module + (name.ends_with("bias") ? ".beta" : ".gamma"));
    }
    return found ? std::optional(found->floats()) : std::nullopt;
  }
  const auto entry = std::ranges::find(gguf_->tensors(), name, &GgufFile::TensorEntry::name);
  return entry != gguf_->tensors().end() ? std::optional(gguf_->tensor(*entry)) : std::nullopt;
}

Tensor WeightFiles::stored(const std::string& name, int64_t rows, int64_t columns) const {
  std::optional<Tensor> found = find(name);
  if (!found) fail("{} has no tensor '{}'", path_.string(), name);
  if (found->rows * found->columns != rows * columns ||
      (is_quantized(found->type) && found->rows != rows)) {
    fail("{}: tensor {} is {} by {}, but the configuration implies {} by {}", path_.string(),
         quoted_name(name), found->rows, found->columns, rows, columns);
  }
  found->rows = rows;
  found->columns = columns;
  return *found;
}

Tensor WeightFiles::declared(const TensorLayout& layout, const ModelConfig& config,
                             const std::string& name, int64_t rows, int64_t columns) const {
  const auto by_name = [this](const std::string& stored_name, int64_t /*rows*/,
                              int64_t /*columns*/) { return find(stored_name); };
  const std::optional<Tensor> found = find_tensor(layout, config, by_name, name, rows, columns);
  if (!found) fail("{} has no tensor '{}'", path_.string(), name);
  return *found;
}

std::vector<std::filesystem::path> WeightFiles::files() const {
  return folder_ ? folder_->files() : gguf_->paths();
}

Tensor narrowed(const Tensor& matrix) {
  if (matrix.type != DType::f32) return matrix;
  auto halves = std::make_shared<std::vector<uint16_t>>();
  halves->reserve(matrix.rows * matrix.columns);
  std::vector<float> values(matrix.columns);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    dequantize_rows(matrix, row, 1, values.data());
    for (const float value : values) {
      if (half_to_float(halves->emplace_back(float_to_half(value))) != value) return matrix;
    }
  }
  if (matrix.file != nullptr) matrix.file->release(matrix.bytes);
  return {.name = matrix.name,
          .type = DType::f16,
          .rows = matrix.rows,
          .columns = matrix.columns,
          .bytes = std::as_bytes(std::span(*halves)),
          .owner = halves};
}

}  // namespace tokenmill
