#include "engine/mask_scheduler.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/guide.h"

namespace tokenmill {
namespace {

/// Enough for the first masks of an ordinary schema.
constexpr double kMostMaskCredit = 0.02;

/// A tenant earns this much for each second, its own included.
constexpr double kMaskShare = 1.0 / 3;

}  // namespace

MaskScheduler::Account& MaskScheduler::account_of(const Job& job) {
  const auto found = std::ranges::find(accounts_, job.tenant, &Account::tenant);
  if (found != accounts_.end()) return *found;
  accounts_.push_back({job.tenant, kMostMaskCredit, latest_virtual_time_});
  return accounts_.back();
}

void MaskScheduler::earn() {
  const Instant now = steady_now();
  const double passed = seconds_between(std::exchange(last_round_, now), now);
  // A long step earns more than can be saved, and may spend it at once.
  const double earned = kMaskShare * std::min(passed, 1.0);
  const double most = std::max(kMostMaskCredit, earned);
  for (Job* job : unready_) account_of(*job);
  for (Account& account : accounts_) account.credit = std::min(account.credit + earned, most);
  std::erase_if(accounts_, [&](const Account& account) {
    return account.credit >= kMostMaskCredit &&
           std::ranges::count(unready_, account.tenant, &Job::tenant) == 0;
  });
}

/// No job could use the time, so all get as much as lets the least indebted go on.
void MaskScheduler::lend() {
  constexpr double kOneSlice = 1e-9;
  double best = std::numeric_limits<double>::lowest();
  for (const Job* job : unready_) best = std::max(best, account_of(*job).credit);
  if (best > 0) return;
  for (Account& account : accounts_) account.credit += kOneSlice - best;
}

Job* MaskScheduler::next_with_credit() {
  Job* next = nullptr;
  for (Job* job : unready_) {
    if (next != nullptr && next->guide()->virtual_time <= job->guide()->virtual_time) continue;
    if (account_of(*job).credit > 0) next = job;
  }
  return next;
}

double MaskScheduler::charge(const Job& job, Instant start) {
  const double seconds = seconds_between(start, steady_now());
  time_share_.charge(job.tenant, seconds);
  return seconds;
}

// Start-time fair queueing: a job that needed no time for a while has not saved any.
void MaskScheduler::work_on(Job& job) {
  Guide& guide = *job.guide();
  const Instant start = steady_now();
  guide.work_on_mask();
  const double seconds = charge(job, start);
  Account& account = account_of(job);
  account.credit -= seconds;
  account.virtual_time = std::max(account.virtual_time, guide.virtual_time);
  guide.virtual_time = account.virtual_time + seconds;
  latest_virtual_time_ = std::max(latest_virtual_time_, guide.virtual_time);
  tables_.trim();
}

void MaskScheduler::prepare(std::span<Sequence* const> running) {
  unready_.clear();
  bool any_ready = false;
  bool any_guided = false;
  for (Sequence* sequence : running) {
    Job& job = Job::of(sequence);
    if (job.paused) continue;
    Guide* guide = job.guide();
    if (guide != nullptr && !guide->is_ready()) {
      any_guided = true;
      const Instant start = steady_now();
      if (!guide->is_attached()) {
        const std::string_view salt = job.cache_salt ? *job.cache_salt : std::string_view();
        guide->attach(tables_.get(job.grammar(), job.tenant, salt));
      }
      guide->look_up_mask();
      charge(job, start);
      job.paused = !guide->is_ready();
    }
    if (job.paused) unready_.push_back(&job);
    any_ready |= !job.paused;
  }
  if (!any_guided) return;
  tables_.trim();
  earn();
  if (!any_ready && !unready_.empty()) lend();
  while (Job* job = next_with_credit()) {
    work_on(*job);
    job->paused = !job->guide()->is_ready();
    if (!job->paused) std::erase(unready_, job);
  }
}

void MaskScheduler::prepare_drafts(std::span<Sequence* const> running) {
  for (Sequence* sequence : running) {
    Job& job = Job::of(sequence);
    if (job.guide() == nullptr) continue;
    for (int depth = 1; depth <= job.drafted; ++depth) {
      Account& account = account_of(job);
      const Instant start = steady_now();
      const bool may_compute = account.credit > 0 || running.size() == 1;
      if (!job.guide()->make_draft_mask(depth, may_compute)) job.cut_draft(depth - 1);
      const double seconds = charge(job, start);
      if (account.credit > 0) account.credit -= seconds;
    }
  }
}

}  // namespace tokenmill
