#pragma once

#include <ctime>
#include <filesystem>
#include <optional>
#include <string>

#include "engine/options.h"
#include "model/cost.h"
#include "model/task.h"

namespace tokenmill {

/// What a model's files tell without loading it.
struct ModelCard {
  std::filesystem::path path;
  Task task = Task::generate;
  uint64_t file_bytes = 0;  ///< Of the weights.
  std::time_t modified = 0;
  bool is_gguf = false;
  ModelConfig config;  ///< Of a speech model, its decoder's.
  int context = 0;     ///< If memory allows.
  /// Of a decoder, as the options would load it. Empty for an encoder or a speech model.
  std::optional<ModelCost> cost;
  std::optional<uint64_t> vision_bytes;  ///< Empty if it takes no images.
  std::optional<std::string> chat_template;
  bool calls_tools = false;
  bool thinks = false;

  /// Such as "Q4_K" or "BF16".
  std::string weight_type() const;
};

/// Fails, with the reason, if it is no model that can run with these options.
ModelCard read_model_card(const std::filesystem::path& path, const RuntimeOptions& options);

}  // namespace tokenmill
