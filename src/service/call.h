#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "service/events.h"
#include "service/fair_budget.h"
#include "service/sha256.h"
#include "service/stream.h"

namespace tokenmill {

class ModelLease;
struct ServedAdapter;

/// What the request log says of a completion.
struct CompletionRecord {
  std::string model;  ///< A cascade's own name, until one of its models answers.
  std::string cascade;
  std::string cascade_outcome;
  TokenUsage usage;
  std::optional<Instant> scheduled;
  std::optional<Instant> first_token;
  std::optional<FinishReason> finish;  ///< Of the choice that ended last.
  DraftCounts drafts;                  ///< Of the choice that gave a token last.
  std::vector<std::string> outputs;    ///< Only if contents are logged.
};

/// What a request has that its answer does without.
struct Omissions {
  std::vector<std::string> ignored_fields;
  std::vector<std::string> unenforced;  ///< Keywords that the reply may not keep to.
};

/// 128 random bits, in hexadecimal.
std::string random_id();

/// Who asks, and what the request has cost so far. Its consumer shares it with the worker that
/// prepares its answer.
struct Call : std::enable_shared_from_this<Call> {
  /// `given_id` is kept if it is fit for a header and a log, and otherwise a random one is made.
  Call(std::string_view given_id, Wake waker);

  /// Notes how many bytes of the reply are held. Throws a 429 if the tenant has no room for them.
  void hold_reply(size_t bytes);

  const std::string id;
  const Wake wake;
  const Instant arrival = steady_now();

  // Set before any worker sees the call.
  std::optional<int> key;            ///< Its position in the list of keys.
  std::optional<Sha256> key_digest;  ///< The same in every process, whatever that list.
  int tenant = 0;
  int64_t deposit = 0;  ///< From Admission::enter().
  bool records_outputs = false;
  std::optional<FairBudget::Claim> reply_memory;
  Executor queue;          ///< Where its slow parts run. Without one, they run at once.
  Executor patient_queue;  ///< To which a worker moves it if those prove very slow. May be empty.

  std::atomic<bool> cancelled = false;  ///< Nobody waits for the answer any more.

  // The worker's, and then the answer's.
  std::optional<CompletionRecord> completion;
  Omissions omissions;

  // From Service::hold(). Either may be null.
  std::shared_ptr<ModelLease> lease;
  std::shared_ptr<const ServedAdapter> adapter;
};

}  // namespace tokenmill
