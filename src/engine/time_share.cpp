#include "engine/time_share.h"

#include <algorithm>

namespace tokenmill {
namespace {

/// What a tenant may take for each second that the others get.
constexpr double kTimeAllowance = 2;

/// The same within one step, which bounds the gaps in the others' streams.
constexpr double kStepAllowance = 16;

/// A measurement counts for less with each step, until a step that is sat out renews it.
constexpr double kFreshnessKept = 0.98;
constexpr double kRecent = 0.5;
constexpr double kStale = 0.05;

/// At most one opens in a step, and an idle one is stale in 150.
constexpr size_t kMostAccounts = 256;

}  // namespace

TimeShare::TimeShare(int max_sequences) {
  accounts_.reserve(kMostAccounts);
  uses_.reserve(size_t{2} * max_sequences + kMostAccounts);
}

TimeShare::Account* TimeShare::find_account(uint64_t tenant) {
  const auto found = std::ranges::find(accounts_, tenant, &Account::tenant);
  return found == accounts_.end() ? nullptr : &*found;
}

TimeShare::Use& TimeShare::use_of(uint64_t tenant) {
  const auto found = std::ranges::find(uses_, tenant, &Use::tenant);
  if (found != uses_.end()) return *found;
  uses_.push_back({tenant});
  return uses_.back();
}

int TimeShare::pause(std::span<Sequence* const> running) {
  const Sequence* first_free = nullptr;
  will_be_shared_ = false;
  for (Sequence* sequence : running) {
    const Account* account = find_account(sequence->tenant);
    sequence->paused = account != nullptr && account->debt > 0;
    if (sequence->paused) continue;
    if (first_free == nullptr) first_free = sequence;
    will_be_shared_ |= sequence->tenant != first_free->tenant;
  }
  if (first_free == nullptr && !running.empty()) {
    // A debt is owed to tenants that have none.
    for (Account& account : accounts_) account.debt = std::min(account.debt, 0.0);
    return pause(running);
  }
  int prefill_rows = std::numeric_limits<int>::max();
  for (Account& account : accounts_) {
    account.will_sit_out = account.debt > 0;
    // A client that has just had its answer often sends the next request, and would wait for the
    // step.
    const bool limited = will_be_shared_ || account.freshness > kRecent;
    if (limited && !account.will_sit_out && limit_decodes(account, running)) {
      prefill_rows = std::min(prefill_rows, account.most_rows);
    }
  }
  return prefill_rows;
}

/// Pauses those whose turn it is not. Returns whether the tenant has a prefill too.
bool TimeShare::limit_decodes(Account& account, std::span<Sequence* const> running) {
  const size_t first =
      std::ranges::lower_bound(running, account.next_arrival, {}, &Sequence::arrival) -
      running.begin();
  bool prefills = false;
  int decodes = 0;
  for (size_t i = 0; i < running.size(); ++i) {
    Sequence& sequence = *running[(first + i) % running.size()];
    if (sequence.tenant != account.tenant) continue;
    if (sequence.remaining() > 1) {
      prefills = true;
    } else if (decodes++ < account.most_rows) {
      account.next_arrival = sequence.arrival + 1;
    } else {
      sequence.paused = true;
    }
  }
  return prefills;
}

void TimeShare::charge(uint64_t tenant, double seconds) {
  use_of(tenant).seconds += seconds;
}

void TimeShare::begin(const Step& step, const Pacer& pacer) {
  is_shared_ = will_be_shared_;
  for (Account& account : accounts_) account.sits_out = account.will_sit_out;
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    const Sequence& sequence = *step.sequences[i];
    // Drafts are made only where their rows are cheap.
    const int rows = step.batch.sequences[i].row_count - sequence.drafted;
    const int first = step.batch.positions[step.batch.sequences[i].first_row];
    const int with_logits = std::clamp(first + rows - sequence.next_logit, 0, rows);
    Use& use = use_of(sequence.tenant);
    use.rows += rows;
    use.cost += pacer.cost_of_rows(first, rows, with_logits);
  }
}

double TimeShare::time_of_others(const Account& account, const Use& own, const Use& all,
                                 double seconds) {
  const double cost = all.cost - own.cost;
  const double uncharged = std::max(0.0, seconds - all.seconds);
  const double modelled =
      all.seconds - own.seconds + uncharged * (own.cost > 0 ? cost / all.cost : 1);
  // The model knows nothing of the time that any step takes, to read the weights.
  const double likeness = cost < account.others_cost ? cost / account.others_cost : 1;
  const double measured = account.others_seconds * likeness * account.freshness;
  return std::min(seconds, std::max(modelled, measured));
}

void TimeShare::settle(Account& account, const Use& all, double seconds) {
  account.freshness *= kFreshnessKept;
  if (account.sits_out) {
    account.debt -= kTimeAllowance * seconds;
    if (all.cost == 0) return;
    account.others_seconds = seconds;
    account.others_cost = all.cost;
    account.freshness = 1;
    return;
  }
  if (!is_shared_) return;
  const Use& use = use_of(account.tenant);
  const double others = time_of_others(account, use, all, seconds);
  const double own = seconds - others;
  // Modest steps earn nothing for later.
  account.debt =
      std::max(account.debt + own - kTimeAllowance * others, std::min(account.debt, 0.0));
  if (use.rows == 0 || use.cost == all.cost) return;
  constexpr double kAnyRows = 1 << 30;
  const double rows = own > 0 ? use.rows * kStepAllowance * others / own : kAnyRows;
  account.most_rows = static_cast<int>(std::clamp<double>(rows, kMinPrefillRows, kAnyRows));
}

void TimeShare::end(double seconds) {
  Use all;
  for (const Use& use : uses_) {
    all.cost += use.cost;
    all.seconds += use.seconds;
  }
  for (const Use& use : uses_) {
    if (!is_shared_ || accounts_.size() == kMostAccounts) break;
    const double others = time_of_others({}, use, all, seconds);
    if (seconds - others > kTimeAllowance * others && find_account(use.tenant) == nullptr) {
      accounts_.push_back({use.tenant});
    }
  }
  for (Account& account : accounts_) settle(account, all, seconds);
  std::erase_if(accounts_, [](const Account& account) {
    return account.debt <= 0 && account.freshness < kStale;
  });
  uses_.clear();
}

}  // namespace tokenmill
