// What the HTTP transport and the router know of each other.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "api/dialect.h"

namespace tokenmill {

/// A request without its body.
struct HttpHead {
  std::string method;
  std::string target;
  HttpHeaders headers;  ///< Names are in lower case.
  std::string peer;

  /// Empty if absent.
  std::string_view header(std::string_view name) const;

  /// The target without its query, percent-decoded.
  std::string path() const;

  std::optional<std::string> query(std::string_view name) const;
};

struct HttpReply {
  int status = 200;
  std::string content_type = "application/json";
  HttpHeaders headers;
  std::string body;
  bool streamed = false;  ///< Events take the place of the body.
  /// Sent in a quiet stream. Empty for a format that has no comments.
  std::string_view keep_alive = ": keep-alive\n\n";
};

/// One request and its reply. Only the transport's thread calls it, so no call may block or work
/// for long. Destroying it cancels whatever is left to do.
class HttpExchange {
 public:
  virtual ~HttpExchange() = default;

  /// False if the head alone earned a refusal.
  virtual bool wants_body() const = 0;
  virtual void start(std::string body) = 0;

  /// Whether the connection may be closed for another's sake: anyone could have sent this request.
  virtual bool is_expendable() const = 0;

  /// The transport holds this much of the body, or of events that the client has not taken. They
  /// throw ApiError if there is no room.
  virtual void hold_body(size_t bytes) = 0;
  virtual void hold_events(size_t bytes) = 0;

  /// Ends the request with `error`, as its reply or as the last event of its stream.
  virtual void abort(const ApiError& error) = 0;

  /// Empty until the reply is known.
  virtual std::optional<HttpReply> poll_reply() = 0;

  /// After a streamed reply: appends the events that are ready. True once there will be no more.
  virtual bool poll_events(std::string& out) = 0;
};

}  // namespace tokenmill
