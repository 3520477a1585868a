#include "service/admission.h"

#include <algorithm>
#include <cmath>

namespace tokenmill {
namespace {

/// Connections bound how many there are of these, so a short request always finds memory.
constexpr size_t kSmallClaimBytes = size_t{16} << 10;
constexpr size_t kBodyBytesPerToken = 4;

}  // namespace

ApiError memory_full() {
  return {429,
          "This key's open requests hold too much memory. Try again when some have ended.",
          {.code = "queue_full", .retry_after = 1}};
}

void RateBucket::refill(Instant now) {
  if (now <= refilled_) return;
  balance_ = std::min(per_minute_, balance_ + seconds_between(refilled_, now) * per_minute_ / 60);
  refilled_ = now;
}

int RateBucket::seconds_until_ready(Instant now) {
  refill(now);
  if (per_minute_ == 0 || balance_ >= 1) return 0;
  return static_cast<int>(std::min(std::ceil((1 - balance_) * 60 / per_minute_), 1e9));
}

void RateBucket::spend(int64_t amount, Instant now) {
  refill(now);
  balance_ = std::min(per_minute_, balance_ - static_cast<double>(amount));
}

void Admission::Tenant::check_rates(Instant now) {
  const int for_requests = requests.seconds_until_ready(now);
  const int for_tokens = tokens.seconds_until_ready(now);
  const int wait = std::max(for_requests, for_tokens);
  if (wait == 0) return;
  throw ApiError(429,
                 fmt::format("The limit of {} per minute is reached. Try again in {} s.",
                             wait == for_requests ? "requests" : "tokens", wait),
                 {.code = "rate_limit_exceeded", .retry_after = wait});
}

Admission::Admission(const AdmissionOptions& options, int keys)
    : max_queued_(options.max_queued),
      memory_({options.memory_bytes, keys > 1 ? 0.5 : 1, kSmallClaimBytes}, std::max(keys, 1) + 1),
      tenants_(std::max(keys, 1), Tenant{RateBucket(options.requests_per_minute),
                                         RateBucket(options.tokens_per_minute)}) {}

int64_t Admission::enter(int tenant, size_t body_bytes, Instant now) {
  const std::lock_guard lock(mutex_);
  Tenant& own = tenants_.at(tenant);
  own.check_rates(now);
  // One file that is sent by mistake must not lock a key out for hours.
  const auto deposit =
      std::min<int64_t>(body_bytes / kBodyBytesPerToken, 2 * own.tokens.per_minute());
  own.requests.spend(1, now);
  own.tokens.spend(deposit, now);
  return deposit;
}

int64_t Admission::lower_deposit(int tenant, int64_t deposit, size_t body_bytes, Instant now) {
  const std::lock_guard lock(mutex_);
  const auto kept = std::min<int64_t>(deposit, body_bytes / kBodyBytesPerToken);
  tenants_.at(tenant).tokens.spend(kept - deposit, now);
  return kept;
}

std::unique_ptr<Admission::Ticket> Admission::admit(const Demand& demand, int running,
                                                    Instant now) {
  std::unique_ptr<Ticket> ticket = reserve(demand, running);
  ticket->charge_tokens(demand.prompt_tokens - demand.deposit, now);
  return ticket;
}

std::unique_ptr<Admission::Ticket> Admission::reserve(const Demand& demand, int running) {
  if (demand.bytes > memory_.most()) {
    fail<UsageError>(
        "The request would hold {} MiB, and a key may hold {}. Ask for fewer prompts, choices or "
        "logprobs at once.",
        demand.bytes >> 20, memory_.most() >> 20);
  }
  try {
    take_places(demand, running);
    auto ticket = std::make_unique<Ticket>(*this, demand);
    if (!ticket->memory_.resize(demand.bytes)) throw memory_full();
    return ticket;
  } catch (const ApiError&) {  // A full server is not the sender's fault.
    const std::lock_guard lock(mutex_);
    tenants_[demand.tenant].tokens.spend(-demand.deposit, steady_now());
    throw;
  }
}

void Admission::take_places(const Demand& demand, int running) {
  const std::lock_guard lock(mutex_);
  int& all = sequences_[demand.model];
  int& own = tenants_.at(demand.tenant).sequences[demand.model];
  // One tenant that fills the queue must not lock the others out.
  const bool has_its_share = own * std::ssize(tenants_) >= max_queued_;
  if (all - running >= max_queued_ && has_its_share) {
    throw ApiError(429, "The server's queue is full. Try again shortly.",
                   {.code = "queue_full", .retry_after = 1});
  }
  all += demand.sequences;
  own += demand.sequences;
}

void Admission::Ticket::release(int sequences) {
  const std::lock_guard lock(admission_.mutex_);
  demand_.sequences -= sequences;
  admission_.sequences_[demand_.model] -= sequences;
  admission_.tenants_[demand_.tenant].sequences[demand_.model] -= sequences;
}

void Admission::Ticket::charge_tokens(int64_t tokens, Instant now) {
  const std::lock_guard lock(admission_.mutex_);
  admission_.tenants_[demand_.tenant].tokens.spend(tokens, now);
}

}  // namespace tokenmill
