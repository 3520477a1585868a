#pragma once

#include <memory>
#include <string>

#include "http/exchange.h"
#include "http/options.h"

namespace tokenmill {

/// Serves every connection from one thread, so that it takes little from the kernels' cores.
/// It must outlive every Wake that it hands out.
class HttpServer {
 public:
  /// Starts listening, or fails with the address and the cause.
  explicit HttpServer(const HttpOptions& options);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  std::string url() const;

  /// Serves until stop(), or until SIGTERM or SIGINT and the requests then open have ended.
  void run(HttpHandler& handler);

  /// Ends open requests with a 503 and makes run() return. Any thread may call it.
  void stop();

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace tokenmill
