#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "server/answer.h"
#include "server/clock.h"
#include "server/fair_budget.h"
#include "server/http.h"
#include "server/options.h"
#include "server/reply_writer.h"

namespace tokenmill {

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

  /// Throws UsageError for bad JSON, or for too many values.
  Json parse_body() const;

  /// Frees the body once it has been read, unless the log wants it.
  void drop_body();

  /// Notes how many bytes of the reply are held. Throws a 429 if the tenant has no room for them.
  void hold_reply(size_t bytes);

  const HttpHead head;
  const std::string path;
  const std::string id;
  const Wake wake;
  const Instant arrival = steady_now();

  // Set before any worker sees the call.
  RequestLogOptions log;
  std::optional<int> key;
  int tenant = 0;
  std::string body;
  int64_t deposit = 0;  ///< From Admission::enter().
  std::optional<FairBudget::Claim> body_memory;
  std::optional<FairBudget::Claim> reply_memory;
  Executor queue;          ///< Where its slow parts run, if it has any.
  Executor patient_queue;  ///< To which a worker moves it if those prove very slow. May be empty.

  // The connection's.
  int status = 499;  ///< As nginx marks a client that left.
  std::optional<ApiError> error;
  std::atomic<bool> cancelled = false;  ///< Nobody waits for the answer any more.

  // The worker's, and then the answer's.
  std::optional<CompletionRecord> completion;
};

}  // namespace tokenmill
