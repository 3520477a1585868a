#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "engine/engine.h"
#include "engine/pooling/pooling_config.h"
#include "engine/pooling/pooling_job.h"

namespace tokenmill {

class Tokenizer;

/// A loaded model, and the jobs that wait for it. One thread at a time may use it.
class PoolingWorker {
 public:
  struct Shape {
    int context = 0;
    int vocabulary = 0;
    int width = 0;  ///< Of an input's output.
    size_t weight_bytes = 0;
    std::string architecture;
  };

  /// All but `path` must outlive the worker.
  struct Source {
    const std::filesystem::path& path;
    const PoolingConfig& config;
    const RuntimeOptions& options;
    const Tokenizer& tokenizer;
    ThreadPool& pool;

    /// The context for a model of so many positions. --max-model-len can only lower it, since a
    /// server's other models share that flag.
    int context_within(int positions) const {
      return std::min({positions, config.max_tokens.value_or(positions),
                       options.engine.max_model_len.value_or(positions)});
    }
  };

  virtual ~PoolingWorker() = default;

  virtual Shape shape() const = 0;
  virtual EngineStats stats() const = 0;

  virtual void add(std::shared_ptr<PoolingJob> job) = 0;

  /// Drops the jobs that are over, and chooses a step. False if no job is left.
  virtual bool plan() = 0;
  /// Computes that step. If it fails, so do its jobs.
  virtual void compute() = 0;

  /// Call it while there is no job. Returns when to call again, if there is any need.
  virtual std::optional<Instant> while_idle() { return std::nullopt; }
};

std::unique_ptr<PoolingWorker> make_encoder_worker(const PoolingWorker::Source& source);
std::unique_ptr<PoolingWorker> make_decoder_worker(const PoolingWorker::Source& source);

}  // namespace tokenmill
