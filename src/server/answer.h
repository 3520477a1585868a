#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/http.h"

namespace tokenmill {

/// What a route makes of a request. It is polled as an HttpExchange is, but it may throw.
class Answer {
 public:
  virtual ~Answer() = default;

  virtual std::optional<HttpReply> poll_reply() = 0;
  virtual bool poll_events(std::string& /*out*/) { return true; }
};

std::unique_ptr<Answer> ready_answer(HttpReply reply);

/// Runs a task on another thread.
using Executor = std::function<void(std::function<void()>)>;

/// Runs `make` on `queue`, calls `wake`, and from then on acts as what it made or threw. If the
/// result is destroyed before the task starts, `make` is dropped with all that it holds.
std::unique_ptr<Answer> deferred_answer(const Executor& queue,
                                        std::function<std::unique_ptr<Answer>()> make, Wake wake);

}  // namespace tokenmill
