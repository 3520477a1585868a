#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "engine/options.h"
#include "engine/request.h"
#include "server/cascade_rule.h"

namespace tokenmill {

/// Times are in seconds.
struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  ///< 0 picks a free one.
  int max_connections = 4096;
  size_t max_body_bytes = size_t{16} << 20;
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

struct AdmissionOptions {
  int max_queued = 2048;                    ///< Sequences that may wait for one model.
  size_t memory_bytes = size_t{512} << 20;  ///< What open requests may hold, outside the KV cache.
  int requests_per_minute = 0;              ///< Per key; 0 is unlimited.
  int tokens_per_minute = 0;                ///< Per key, read and generated; 0 is unlimited.
};

struct GenerationOptions {
  /// Turns a model's own sampling defaults into the server's.
  std::function<SamplingParams(SamplingParams)> defaults = std::identity();
  bool special_tokens_in_messages = false;
  bool keys_share_prefixes = false;  ///< A hit tells a key what another has sent.
};

struct RequestLogOptions {
  bool enabled = true;
  bool contents = false;
};

struct ServedModel {
  std::vector<std::string> names;  ///< The first labels replies and metrics.
  RuntimeOptions runtime;
};

/// A name that stands for two served models.
struct CascadeOptions {
  std::string name;
  std::string small;
  std::string large;
  double threshold = 0;  ///< A lower confidence sends a request to the large model.
  int opening_tokens = kDefaultOpeningTokens;
};

struct ServerOptions {
  std::vector<ServedModel> models;  ///< The first answers requests that name none.
  std::vector<CascadeOptions> cascades;
  HttpOptions http;
  AccessOptions access;
  AdmissionOptions admission;
  GenerationOptions generation;
  RequestLogOptions log;
};

}  // namespace tokenmill
