#pragma once

#include <filesystem>
#include <string>

#include "model/checkpoint/weight_files.h"

namespace tokenmill {

/// The first MTP layer of a model's files, as a model of its own: "layers.0." and on, with "enorm",
/// "hnorm", "eh_proj" and "norm". Its embeddings and head are the model's.
class MtpWeights {
 public:
  explicit MtpWeights(const std::filesystem::path& path);

  /// Fine-tunes often keep the configuration's mention of the layer, and leave out its weights.
  bool exists() const { return exists_; }

  /// Whether it was made for a model of this shape.
  bool fits(const ModelConfig& target) const;

  const ModelConfig& config() const { return config_; }
  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const;

 private:
  bool adopt(TensorLayout layout, std::vector<TensorRule> rules, bool follows_last_layer);
  std::optional<Tensor> stored(std::string name, int64_t rows, int64_t columns) const;

  std::filesystem::path path_;
  WeightFiles files_;
  ModelConfig model_;
  ModelConfig config_;
  TensorLayout layout_;
  int first_layer_ = 0;  ///< The number under which layer 0 is stored.
  bool exists_ = false;
};

}  // namespace tokenmill
