#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/gguf.h"
#include "formats/safetensors.h"
#include "model/checkpoint/tensor_layout.h"

namespace tokenmill {

/// A folder's safetensors file, or those that its index lists.
class SafetensorsFolder {
 public:
  explicit SafetensorsFolder(const std::filesystem::path& folder);

  std::optional<StoredArray> array(const std::string& name) const;
  /// A floating-point tensor, or a matrix that `quantization` packed in this shape.
  std::optional<Tensor> tensor(const std::string& name,
                               const std::optional<StoredQuantization>& quantization, int64_t rows,
                               int64_t columns) const;
  const std::vector<std::filesystem::path>& files() const { return files_; }

 private:
  std::vector<std::filesystem::path> files_;
  std::map<std::string, std::string> weight_map_;  ///< Empty for a single file.
  std::map<std::string, SafetensorsFile> shards_;
};

/// The tensors of a model folder or a GGUF file, for a model that reads its own configuration.
/// They stay valid as long as it does.
class WeightFiles {
 public:
  explicit WeightFiles(std::filesystem::path path);

  /// By the name that it is stored under. All dimensions but the last count as rows.
  std::optional<Tensor> find(const std::string& name) const;

  /// The same with this shape, which may also regroup a floating-point tensor's values, as it does
  /// a convolution's. Fails if it is missing or has another size.
  Tensor stored(const std::string& name, int64_t rows, int64_t columns) const;

  /// The tensor that a layer declared under this name. Fails as stored() does.
  Tensor declared(const TensorLayout& layout, const ModelConfig& config, const std::string& name,
                  int64_t rows, int64_t columns) const;

  /// One of these is null.
  const SafetensorsFolder* folder() const { return folder_ ? &*folder_ : nullptr; }
  const GgufFile* gguf() const { return gguf_ ? &*gguf_ : nullptr; }
  std::vector<std::filesystem::path> files() const;

 private:
  std::filesystem::path path_;
  std::optional<SafetensorsFolder> folder_;
  std::optional<GgufFile> gguf_;
};

/// An fp16 copy of an fp32 matrix if that changes no value, and otherwise the matrix. It halves
/// what a product of few rows reads, for models that were trained in fp16 and saved in fp32.
Tensor narrowed(const Tensor& matrix);

}  // namespace tokenmill
