// The HTTP API without a socket, for batch jobs and the libraries.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/options.h"

namespace tokenmill {

struct LocalRequest {
  std::string path;  ///< Of a POST route.
  std::string body;
  std::string id;  ///< Names the reply. Default: a random one.
  /// Called from the API's thread once the last part is there. It must not block or throw.
  std::function<void()> on_end;
};

/// A whole reply, or one event of a stream. Only the last part can be an error.
struct ReplyPart {
  int status = 200;
  std::string json;
};

/// The requests that are waiting or open, and the lock that guards them.
struct LocalDesk;

/// The caller's end of a request, which runs whether or not it is read. Thread-safe. Destroying it
/// cancels the request.
class LocalCall {
 public:
  struct State;

  LocalCall(std::shared_ptr<LocalDesk> desk, std::shared_ptr<State> state)
      : desk_(std::move(desk)), state_(std::move(state)) {}
  LocalCall(const LocalCall&) = delete;
  LocalCall& operator=(const LocalCall&) = delete;
  ~LocalCall() { cancel(); }

  /// Waits until next() would not block. False if `timeout` passed first.
  bool wait_for(std::chrono::milliseconds timeout);

  /// Waits for the next part. Empty after the last, or once the request is cancelled.
  std::optional<ReplyPart> next();

  void cancel();

 private:
  const std::shared_ptr<LocalDesk> desk_;
  const std::shared_ptr<State> state_;
};

/// Takes the place of the HTTP transport. Thread-safe.
class LocalApi {
 public:
  /// Loads the models, or throws. Nothing is logged per request, and no queue is ever full.
  explicit LocalApi(ServerOptions options);
  LocalApi(const LocalApi&) = delete;
  LocalApi& operator=(const LocalApi&) = delete;
  /// Cancels what is unfinished.
  ~LocalApi();

  /// Never blocks. Requests are opened in order, only as many at a time as keep the engine busy,
  /// so that one which waits costs little more than its text.
  std::unique_ptr<LocalCall> post(LocalRequest request);

 private:
  class Transport;

  const std::shared_ptr<LocalDesk> desk_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace tokenmill
