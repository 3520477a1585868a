#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "http/access.h"
#include "http/exchange.h"
#include "service/service.h"

namespace tokenmill {

/// Guards and routes requests, and keeps their slow parts off the transport's thread.
class Router {
 public:
  explicit Router(const ServerOptions& options);

  /// Loads the models on another thread, and calls `done` there with null or the failure.
  void load(std::function<void(std::exception_ptr)> done);

  /// Whether a model is being loaded, which the destructor would wait for.
  bool loading() { return loader_.busy(); }

  std::unique_ptr<HttpExchange> open(HttpHead head, Wake wake);
  /// The server is about to stop: take no new work.
  void drain() { draining_ = true; }

 private:
  class Exchange;

  const RequestLogOptions log_;
  Service service_;
  const Access access_;
  bool draining_ = false;
  TaskQueue loader_;
};

}  // namespace tokenmill
