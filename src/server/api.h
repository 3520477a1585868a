#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "server/access.h"
#include "server/http.h"
#include "server/routes.h"
#include "server/task_queue.h"

namespace tokenmill {

/// Guards and routes requests, and keeps their slow parts off the transport's thread.
class Api final : public HttpHandler {
 public:
  explicit Api(const ServerOptions& options) : services_(options), access_(options.access) {}

  /// Loads the models on another thread, and calls `done` there with null or the failure.
  void load(std::function<void(std::exception_ptr)> done);

  /// Whether a model is being loaded, which the destructor would wait for.
  bool loading() { return loader_.busy(); }

  std::unique_ptr<HttpExchange> open(HttpHead head, Wake wake) override;
  void drain() override { draining_ = true; }

 private:
  class Exchange;

  Services services_;
  const Access access_;
  bool draining_ = false;
  TaskQueue large_requests_;  ///< Apart, so that small ones never wait behind them.
  TaskQueue small_requests_;  ///< After those, as its tasks may post to them.
  TaskQueue loader_;
};

}  // namespace tokenmill
