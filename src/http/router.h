#pragma once

#include <memory>

#include "http/access.h"
#include "http/exchange.h"
#include "service/service.h"

namespace tokenmill {

/// Guards and routes requests, and keeps their slow parts off the transport's thread.
class Router {
 public:
  explicit Router(const ServerOptions& options);

  Service& service() { return service_; }

  /// The thread on which models load. The destructor waits for it.
  TaskQueue& loader() { return loader_; }

  /// Whether a model is being loaded or downloaded, which the destructor would wait for.
  bool busy() { return loader_.busy() || (service_.pool && service_.pool->is_loading()); }

  /// Whether any model does, or one that does may be loaded.
  bool takes_images();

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
