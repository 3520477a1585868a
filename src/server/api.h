#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "server/access.h"
#include "server/fair_queue.h"
#include "server/http.h"
#include "server/routes.h"
#include "server/task_queue.h"

namespace tokenmill {

/// Guards and routes requests, and keeps their slow parts off the transport's thread.
class Api final : public HttpHandler {
 public:
  explicit Api(const ServerOptions& options);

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
  const int keys_;  ///< At least one.
  FairBudget open_requests_;
  FairQueue workers_;
  TaskQueue loader_;
};

}  // namespace tokenmill
