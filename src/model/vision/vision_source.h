#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/json_fields.h"
#include "media/image/resize.h"
#include "model/checkpoint/weight_files.h"

namespace tokenmill {

/// A vision part's settings, in the terms of transformers whichever format they came from.
struct VisionSettings {
  std::string model_type;
  JsonFields model;  ///< config.json
  JsonFields tower;  ///< Its vision_config.
  JsonFields processor;
  std::string processor_text;  ///< The same, as JSON.
};

/// Whether config.json describes a vision part, and the model's type if so.
std::optional<std::string> vision_model_type(const std::filesystem::path& folder);

/// `overrides` is a JSON object that is laid over the processor's settings.
VisionSettings read_vision_settings(const std::filesystem::path& folder,
                                    std::string_view overrides);

/// The text of `processor` with the members of `overrides`. Fails if one of them is no known
/// setting.
std::string overridden_processor(Json processor, std::string_view overrides);

/// The processor's "resample".
Resampling read_resampling(const JsonFields& processor);

/// A vision part's tensors. They are declared under the names that mmproj files give them.
class VisionWeights {
 public:
  /// Parts of a declared name, and what a model folder has in their places.
  using Renames = std::vector<std::pair<std::string_view, std::string_view>>;

  explicit VisionWeights(const std::filesystem::path& path) : files_(path) {}

  bool is_mmproj() const { return files_.gguf() != nullptr; }
  std::vector<std::filesystem::path> files() const { return files_.files(); }
  void rename_in_folder(Renames renames) { renames_ = std::move(renames); }

  std::optional<Tensor> find(const std::string& name) const;
  /// Fails if it is missing or has another shape.
  Tensor get(const std::string& name, int64_t rows, int64_t columns) const;

 private:
  std::string stored_name(std::string name) const;

  WeightFiles files_;
  Renames renames_;
};

/// `text` with the first `part` replaced, if it has one.
std::string with_part_replaced(std::string text, std::string_view part, std::string_view by);

}  // namespace tokenmill
