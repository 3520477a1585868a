#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/clock.h"
#include "service/api_error.h"
#include "service/fair_budget.h"
#include "service/options.h"

namespace tokenmill {

/// An allowance that refills evenly, up to one minute's worth, and may be overdrawn.
class RateBucket {
 public:
  /// 0 is unlimited.
  explicit RateBucket(int per_minute) : per_minute_(per_minute), balance_(per_minute) {}

  /// Whole seconds until there is one unit to spend.
  int seconds_until_ready(Instant now);

  /// A negative amount is a refund.
  void spend(int64_t amount, Instant now);

  double per_minute() const { return per_minute_; }

 private:
  void refill(Instant now);

  double per_minute_;
  double balance_;
  Instant refilled_;
};

/// Bounds each model's queue, the memory that requests hold, and each tenant's rates. Thread-safe.
class Admission {
 public:
  struct Demand {
    int tenant = 0;
    std::string model;
    int sequences = 1;
    int64_t prompt_tokens = 0;
    size_t bytes = 0;     ///< That the request holds until it ends.
    int64_t deposit = 0;  ///< What enter() took.
  };

  /// A request's places in the queue or the engine. Destroying it gives back those that are left.
  class Ticket {
   public:
    Ticket(Admission& admission, Demand demand)
        : admission_(admission),
          demand_(std::move(demand)),
          memory_(admission.memory_, demand_.tenant) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() { release(demand_.sequences); }

    void release(int sequences);
    void charge_tokens(int64_t tokens, Instant now);

   private:
    friend class Admission;

    Admission& admission_;
    Demand demand_;
    FairBudget::Claim memory_;
  };

  /// Tenant number `keys`, or 1 without keys, stands for requests that need no API key.
  Admission(const AdmissionOptions& options, int keys);

  FairBudget& memory() { return memory_; }

  /// Counts a request against the tenant's rates before any work is spent, or throws a 429. Returns
  /// a deposit of tokens for the body, which is the price of a request that never gets to admit().
  int64_t enter(int tenant, size_t body_bytes, Instant now);

  /// Gives back what a deposit has over that for a body of this size, and returns the rest.
  int64_t lower_deposit(int tenant, int64_t deposit, size_t body_bytes, Instant now);

  /// `running` is how many sequences the model's engine has started. Throws a 429, or a 400 for a
  /// request that could never fit.
  std::unique_ptr<Ticket> admit(const Demand& demand, int running, Instant now);

  /// Only takes places in the queue, for a request that may come to need them. Throws a 429.
  std::unique_ptr<Ticket> reserve(const Demand& demand, int running);

 private:
  struct Tenant {
    RateBucket requests;
    RateBucket tokens;
    std::map<std::string, int> sequences;  ///< Unfinished, by model.

    void check_rates(Instant now);
  };

  void take_places(const Demand& demand, int running);

  const int max_queued_;
  FairBudget memory_;
  std::mutex mutex_;
  std::vector<Tenant> tenants_;
  std::map<std::string, int> sequences_;
};

/// The 429 for a tenant that has no room in Admission::memory().
ApiError memory_full();

}  // namespace tokenmill
