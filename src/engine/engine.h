#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "engine/disk/disk_counts.h"
#include "engine/generation.h"
#include "engine/images/image_counts.h"
#include "engine/options.h"
#include "engine/request.h"
#include "model/model.h"
#include "scheduler/stats.h"

namespace tokenmill {

class ImageCache;
class VisionEncoder;

struct EngineStats : SchedulerStats {
  int kv_blocks = 0;  ///< Each for kBlockTokens positions of one group of layers.
  int kv_tokens = 0;  ///< What they hold, in sequences as long as the context.
  uint64_t steps = 0;
  DraftCounts drafts;
  DiskCounts disk;
  ImageCounts images;
};

/// Runs requests in continuous batches on a thread of its own. Thread-safe.
class Engine {
 public:
  /// Sizes the context and the KV pool, or fails with the figures and a remedy. `model` and `pool`
  /// must outlive the engine, as must `draft_model` and `vision` if there are any. The draft
  /// model's token ids mean what the model's do. Any of `eos_tokens` ends an output.
  Engine(Model& model, ThreadPool& pool, const EngineOptions& options,
         std::vector<TokenId> eos_tokens, Model* draft_model = nullptr,
         VisionEncoder* vision = nullptr);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  /// Unfinished requests end as cancelled.
  ~Engine();

  /// Throws UsageError if submit() would refuse the request.
  void validate(const Request& request) const;

  /// Queues a request. `on_update`, if given, is called from the engine's thread when take() goes
  /// from empty to not; it must not block, and is not called once the Generation is destroyed.
  std::unique_ptr<Generation> submit(Request request, const std::function<void()>& on_update = {});

  /// Queues the requests at once, so that they can start in the same step; all or none.
  std::vector<std::unique_ptr<Generation>> submit_all(std::vector<Request> requests,
                                                      const std::function<void()>& on_update = {});

  int max_model_len() const { return max_model_len_; }
  EngineStats stats() const;

  /// Where requests get their images from, so that equal ones are encoded once.
  ImageCache& images() { return *images_; }

 private:
  class Loop;

  const ModelConfig& config_;
  bool takes_images_;
  std::optional<uint64_t> adapter_layout_;  ///< Empty if the model takes no adapters.
  int max_model_len_ = 0;
  std::vector<TokenId> eos_tokens_;
  std::vector<TokenId> suppressed_tokens_;
  std::unique_ptr<ImageCache> images_;
  std::unique_ptr<Loop> loop_;
};

}  // namespace tokenmill
