#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "service/options.h"

namespace tokenmill {

/// Times are in seconds.
struct HttpOptions {
  /// By default a route that takes a file has room for 25 MiB in base64.
  size_t body_limit(bool takes_file) const {
    return max_body_bytes.value_or(size_t{takes_file ? 40U : 16U} << 20);
  }

  std::string host = "127.0.0.1";
  int port = 8000;  ///< 0 picks a free one.
  int max_connections = 4096;
  std::optional<size_t> max_body_bytes;
  double idle_timeout = 75;    ///< Between requests. Longer than a proxy's usual 60.
  double client_timeout = 30;  ///< To send a request's head or body, or to take any of a reply.
  double sse_keep_alive = 5;   ///< A stream that is quiet for this long gets a comment.
  double drain_timeout = 30;   ///< How long requests may go on after SIGTERM.
};

struct AccessOptions {
  std::vector<std::string> api_keys;    ///< None leaves the API open.
  std::vector<std::string> admin_keys;  ///< None turns the admin routes off.
  std::vector<std::string> allowed_origins;
  bool public_metrics = false;
};

struct RequestLogOptions {
  bool enabled = true;
  bool contents = false;
};

struct ServerOptions {
  ServiceOptions service;
  HttpOptions http;
  AccessOptions access;
  RequestLogOptions log;
};

}  // namespace tokenmill
