#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "api/json_writer.h"
#include "base/json_fwd.h"
#include "service/call.h"

namespace tokenmill {

class Service;

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct ApiRequest {
  /// Throws UsageError for bad JSON, or for too many values.
  Json json() const;

  std::string path;
  std::optional<std::string> model;  ///< From the query.
  std::string body;
  /// From the library. Its chats may bring their tokens, which would let a stranger forge turns.
  bool trusted = false;
};

struct ApiReply {
  /// A reply that is ready.
  static ApiReply of(std::string body);
  /// The JSON object whose members `write` writes.
  template <typename Write>
  static ApiReply object(const Write& write) {
    return of(json_object(write));
  }

  StreamPtr<std::string> parts;  ///< The body, or each event of a stream.
  bool streamed = false;
  std::string content_type = "application/json";
  HttpHeaders headers;
};

/// The key that a route needs.
enum class Guard : uint8_t { none, metrics, api, admin };

/// Where a route's handler runs.
enum class Lane : uint8_t {
  probe,    ///< At once, also while the models load. Not logged unless it is refused.
  instant,  ///< The same, but logged.
  worker,
  metered,  ///< On a worker, and counted against the key's rates.
  loader,
};

struct Route {
  /// Whether this answers at `wanted`. A path that ends in a slash is a prefix, but for the root.
  bool matches(std::string_view wanted) const;

  std::string_view method;
  std::string_view path;
  Guard guard;
  Lane lane;
  ApiReply (*handler)(Service& service, const ApiRequest& request, Call& call);
};

/// One API's spelling of the service. Its handlers parse a request, submit it and write its events.
struct Dialect {
  std::span<const Route> routes;
  std::string (*write_error)(const ApiError& error);
  std::string_view last_event;  ///< Ends every stream.
};

extern const Dialect kOpenAiDialect;
extern const Dialect kAdminDialect;

struct Endpoint {
  const Dialect& dialect;  ///< OpenAI's, for a path that none has.
  const Route* route;      ///< Null then.
};

Endpoint find_endpoint(std::string_view path);

/// Throws the 404 or 405 unless there is a route and it takes `method`.
void check_route(const Route* route, std::string_view method);

/// Answers a POST without a socket.
StreamPtr<std::string> post_to_dialect(Service& service, const ApiRequest& request, Call& call);

}  // namespace tokenmill
