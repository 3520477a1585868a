#pragma once

#include <filesystem>
#include <memory>

#include "engine/engine.h"
#include "engine/options.h"
#include "model/task.h"

namespace tokenmill {

class Tokenizer;

/// A model of any task that is loaded and running. Thread-safe.
class ModelRuntime {
 public:
  virtual ~ModelRuntime() = default;

  virtual Task task() const = 0;
  /// The most tokens of one sequence.
  virtual int max_model_len() const = 0;
  /// What the task has no use for stays 0.
  virtual EngineStats stats() const = 0;
  virtual const Tokenizer& tokenizer() const = 0;
};

/// Loads a model for the task that its files describe. `path` is from resolve_for().
std::unique_ptr<ModelRuntime> load_runtime(const RuntimeOptions& options,
                                           const std::filesystem::path& path);

}  // namespace tokenmill
