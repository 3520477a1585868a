#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "formats/tensor.h"
#include "model/config.h"

namespace tokenmill {

/// A model's configuration and weights, under the names and shapes that its layers declare, in
/// every family and format.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  virtual const ModelConfig& config() const = 0;

  /// The tensor, such as "model.layers.0.mlp.up_proj.weight". Fails, naming the file, if it is
  /// missing or has another shape. Its bytes stay valid as long as the checkpoint.
  virtual Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const = 0;

  /// The files that the configuration and weights come from; none for random weights.
  virtual std::vector<std::filesystem::path> files() const = 0;
};

/// Opens a Hugging Face model folder or a GGUF file.
std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& path);

/// The configuration alone, from a model folder, a config.json or a GGUF file.
ModelConfig read_model_config(const std::filesystem::path& path);

}  // namespace tokenmill
