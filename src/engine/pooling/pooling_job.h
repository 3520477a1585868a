#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "text/framing.h"

namespace tokenmill {

struct PoolingInput : Encoding {
  int unpooled = 0;  ///< So many tokens at the start are a prompt that pooling leaves out.
};

struct PoolingRequest {
  std::vector<PoolingInput> inputs;  ///< Each has from one token to a context of them.
  uint64_t tenant = 0;
  int priority = 0;  ///< Lower runs sooner, among the requests of one tenant.
  std::string cache_salt;
};

/// A request on its way through the engine, which shares it with its caller.
class PoolingJob {
 public:
  struct Progress {
    int finished = 0;  ///< Inputs.
    std::optional<Instant> scheduled;
    std::string error;
  };

  /// `wake` is called from the engine's thread once all inputs have finished, or one fails.
  PoolingJob(PoolingRequest asked, int width, std::function<void()> wake);

  // For the caller.
  Progress progress() const;
  /// Once all inputs have finished: the outputs of each in turn.
  std::vector<float> take_outputs() { return std::move(outputs_); }
  void cancel() { is_over_ = true; }

  // For the engine.
  bool is_over() const { return is_over_; }
  int unfinished() const { return static_cast<int>(request.inputs.size()) - progress_.finished; }
  void mark_scheduled();
  void finish(int input, std::span<const float> output);
  void fail(const std::string& error);

  const PoolingRequest request;

 private:
  const std::function<void()> wake_;
  std::vector<float> outputs_;
  std::atomic<bool> is_over_;
  mutable std::mutex mutex_;
  Progress progress_;  ///< Only the engine writes it, and so reads it without the lock.
};

}  // namespace tokenmill
