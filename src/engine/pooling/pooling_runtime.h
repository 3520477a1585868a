#pragma once

#include <condition_variable>
#include <filesystem>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/model_runtime.h"
#include "engine/pooling/pooling_worker.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace tokenmill {

/// A model that embeds or reranks. A thread of its own packs all requests' inputs into steps, and
/// an input's output has the same bits whatever it is packed with. Thread-safe.
class PoolingRuntime final : public ModelRuntime {
 public:
  /// `path` is from resolve_for().
  PoolingRuntime(RuntimeOptions options, const std::filesystem::path& path);
  PoolingRuntime(const PoolingRuntime&) = delete;
  PoolingRuntime& operator=(const PoolingRuntime&) = delete;
  /// Unfinished jobs never end.
  ~PoolingRuntime() override;

  Task task() const override { return config_.reranks ? Task::rerank : Task::embed; }
  int max_model_len() const override { return shape_.context; }
  EngineStats stats() const override;
  const Tokenizer& tokenizer() const override { return *tokenizer_; }

  const PoolingConfig& config() const { return config_; }
  const PoolingWorker::Shape& shape() const { return shape_; }
  /// Null unless inputs go through one.
  const ChatTemplate* input_template() const { return template_.get(); }

  /// The outputs are before the closing Normalize, or a score's activation. Cancel the job to stop.
  std::shared_ptr<PoolingJob> submit(PoolingRequest request, std::function<void()> wake);

 private:
  void warm_up();
  void run();

  const RuntimeOptions options_;
  const PoolingConfig config_;
  const std::shared_ptr<const Tokenizer> tokenizer_;
  const std::shared_ptr<const ChatTemplate> template_;
  ThreadPool pool_;
  std::unique_ptr<PoolingWorker> worker_;
  PoolingWorker::Shape shape_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<PoolingJob>> arrivals_;
  EngineStats stats_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tokenmill
