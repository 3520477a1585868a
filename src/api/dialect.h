#pragma once

#include <functional>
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

inline constexpr size_t kMaxBodyNumbers = 4'000'000;

struct ApiRequest {
  /// Throws UsageError for bad JSON, or for too many values.
  Json json() const;

  /// What follows the first `part` of the path, without a closing slash.
  std::string path_after(std::string_view part) const;

  std::string path;
  std::optional<std::string> model;  ///< From the query.
  std::string content_type;          ///< Empty if the request names none.
  std::string body;
  /// From the library. Its chats may bring their tokens, which would let a stranger forge turns.
  bool trusted = false;
};

struct ApiReply {
  using FailureWriter = std::function<void(const ApiError& error, std::vector<std::string>& out)>;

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
  /// Appends the events with which `parts` ends if it fails. Default: the dialect's error.
  FailureWriter write_failure;
};

/// The key that a route needs.
enum class Guard : uint8_t {
  none,
  metrics,
  api,
  admin,
  owner,  ///< The admin key, or on a server without any keys a caller on its own machine.
};

/// Where a route's handler runs.
enum class Lane : uint8_t {
  probe,    ///< At once, also while the models load. Not logged unless it is refused.
  instant,  ///< The same, but logged.
  worker,
  metered,  ///< On a worker, and counted against the key's rates.
  loader,
};

/// What a route's requests bring.
enum class Body : uint8_t {
  text,
  chat,  ///< It may be as large and slow as a file where a model takes images.
  file,  ///< It may be larger and slower, and is never logged.
};

struct Route {
  /// Whether this answers at `wanted`, which may leave out a leading `/v1`. A path that ends in a
  /// slash is a prefix, but for the root, and a closing `{id}` stands for one segment.
  bool matches(std::string_view wanted) const;

  std::string_view method;
  std::string_view path;
  Guard guard;
  Lane lane;
  ApiReply (*handler)(Service& service, const ApiRequest& request, Call& call);
  Body body = Body::text;
};

/// One API's spelling of the service. Its handlers parse a request, submit it and write its events.
struct Dialect {
  std::span<const Route> routes;
  std::string (*write_error)(const ApiError& error);
  std::string_view last_event;  ///< Ends every stream, if given.
  bool names_events = false;   ///< Each starts with its "type", which is also its name in a stream.
  bool streams_lines = false;  ///< Of JSON, in place of server-sent events.
};

extern const Dialect kOpenAiDialect;
extern const Dialect kResponsesDialect;
extern const Dialect kAnthropicDialect;
extern const Dialect kAudioDialect;
extern const Dialect kLlamaCppDialect;
extern const Dialect kOllamaDialect;
extern const Dialect kPoolingDialect;
extern const Dialect kAdminDialect;

struct Endpoint {
  const Dialect* dialect;  ///< For a path that none has OpenAI's, or under /api/ Ollama's.
  const Route* route;      ///< Null then. It has another method if the path lacks this one.
  std::string methods;     ///< All that the path takes, as the header Allow lists them.
};

/// The endpoint of one route, which may be null.
Endpoint endpoint_of(const Dialect& dialect, const Route* route);

Endpoint find_endpoint(std::string_view method, std::string_view path);

/// Throws the 404 or 405 unless there is a route and it takes `method`.
void check_route(const Endpoint& endpoint, std::string_view method, std::string_view path);

/// Answers a POST without a socket, always in JSON: a reply in plain text comes as one string.
StreamPtr<std::string> post_to_dialect(Service& service, const ApiRequest& request, Call& call);

}  // namespace tokenmill
