#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/thread_pool.h"
#include "engine/generation.h"
#include "engine/options.h"
#include "engine/request.h"
#include "model/model.h"

namespace tokenmill {

struct EngineStats {
  int running = 0;
  int waiting = 0;
  int kv_blocks = 0;         ///< Each for kBlockTokens positions of one group of layers.
  int kv_tokens = 0;         ///< What they hold, in sequences as long as the context.
  int kv_blocks_in_use = 0;  ///< Held by requests; blocks that are only cached do not count.
  uint64_t steps = 0;
  uint64_t prefix_cache_queries = 0;  ///< In tokens.
  uint64_t prefix_cache_hits = 0;
  uint64_t preemptions = 0;
  DraftCounts drafts;
};

/// Runs requests in continuous batches on a thread of its own. Thread-safe.
class Engine {
 public:
  /// Sizes the context and the KV pool, or fails with the figures and a remedy. `model` and `pool`
  /// must outlive the engine, as must `draft_model` if there is one; its token ids mean what
  /// the model's do. Any of `eos_tokens` ends an output.
  Engine(Model& model, ThreadPool& pool, const EngineOptions& options,
         std::vector<TokenId> eos_tokens, Model* draft_model = nullptr);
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

  int max_model_len() const;
  EngineStats stats() const;

 private:
  class Loop;

  int vocab_size_;
  int max_model_len_ = 0;
  int kv_tokens_ = 0;
  std::vector<TokenId> eos_tokens_;
  std::unique_ptr<Loop> loop_;
};

}  // namespace tokenmill
