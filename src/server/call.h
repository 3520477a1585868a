#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/clock.h"
#include "server/http.h"
#include "server/options.h"
#include "server/reply_writer.h"

namespace tokenmill {

class TaskQueue;

/// What the request log says of a completion.
struct CompletionRecord {
  std::string model;  ///< A cascade's own name, until one of its models answers.
  std::string cascade;
  std::string cascade_outcome;
  TokenUsage usage;
  std::optional<Instant> scheduled;
  std::optional<Instant> first_token;
  std::optional<FinishReason> finish;  ///< Of the choice that ended last.
  std::vector<std::string> ignored_fields;
  std::vector<std::string> outputs;  ///< Only if contents are logged.
};

/// One request, shared by its connection and the worker that prepares its answer. It is logged
/// when both have let go.
struct Call : std::enable_shared_from_this<Call> {
  Call(HttpHead request_head, Wake waker, RequestLogOptions log_options);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  /// One line of JSON, without its end.
  std::string log_entry() const;

  const HttpHead head;
  const std::string path;
  const std::string id;
  const Wake wake;
  const Instant arrival = steady_now();

  // Set before any worker sees the call.
  RequestLogOptions log;
  std::optional<int> key;
  std::string body;
  TaskQueue* queue = nullptr;          ///< Where its slow parts run, if it has any.
  TaskQueue* patient_queue = nullptr;  ///< To which a worker moves it, if those prove very slow.

  // The connection's.
  int status = 499;  ///< As nginx marks a client that left.
  std::optional<ApiError> error;

  // The worker's, and then the answer's.
  std::optional<CompletionRecord> completion;
};

}  // namespace tokenmill
