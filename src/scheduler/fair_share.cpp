#include "scheduler/fair_share.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace tokenmill {
namespace {

constexpr int kTopPriority = std::numeric_limits<int>::min();

/// How far a sequence that was preempted gets before it yields its blocks again.
constexpr int kLeastProgress = 32;

int64_t held_by_tenant(const Sequence& member, Resource resource) {
  return resource == Resource::slots ? member.share->running : member.share->blocks;
}

template <typename Rank>
Sequence& first_by(FairShare::Candidates candidates, const Rank& rank) {
  return **std::min_element(
      candidates.begin(), candidates.end(),
      [&](const Sequence* a, const Sequence* b) { return rank(*a) < rank(*b); });
}

Sequence& oldest_of_tenant(const Sequence& member, FairShare::Candidates candidates) {
  return **std::find_if(candidates.begin(), candidates.end(),
                        [&](const Sequence* other) { return other->share == member.share; });
}

void count_overtake(int& overtakes, const Sequence& chosen, FairShare::Candidates candidates) {
  overtakes = &chosen == &oldest_of_tenant(chosen, candidates) ? 0 : overtakes + 1;
}

}  // namespace

void FairShare::join(Sequence& sequence) {
  TenantShare& share = tenants_[sequence.tenant];
  if (share.sequences++ == 0) share.last_admission = ++admissions_;
  sequence.share = &share;
}

void FairShare::leave(Sequence& sequence, bool was_running) {
  if (was_running) --sequence.share->running;
  if (--sequence.share->sequences == 0) tenants_.erase(sequence.tenant);
  sequence.share = nullptr;
}

Sequence& FairShare::next_to_admit(Candidates waiting, Resource resource) {
  Sequence& best = first_by(waiting, [&](const Sequence& sequence) {
    return std::tuple(held_by_tenant(sequence, resource), sequence.share->last_admission,
                      sequence.priority);
  });
  return best.share->admission_overtakes < kMaxOvertakes ? best : oldest_of_tenant(best, waiting);
}

void FairShare::on_admit(Sequence& sequence, Candidates waiting) {
  TenantShare& share = *sequence.share;
  // Admitted for its age, it would otherwise be the first to be preempted.
  if (share.admission_overtakes >= kMaxOvertakes) sequence.priority = kTopPriority;
  count_overtake(share.admission_overtakes, sequence, waiting);
  if (sequence.preemptions > 0) {
    sequence.safe_until = std::max(sequence.reached, sequence.computed) + kLeastProgress;
  }
  ++share.running;
  share.last_admission = ++admissions_;
  // Time spent without prompts earns no credit.
  share.prefill_rows = std::max(share.prefill_rows, prefill_level_);
}

Sequence& FairShare::next_to_prefill(Candidates prefilling) {
  Sequence& best = first_by(prefilling, [](const Sequence& sequence) {
    return std::tuple(sequence.share->prefill_rows, sequence.priority, sequence.remaining());
  });
  return best.share->prefill_overtakes < kMaxOvertakes ? best : oldest_of_tenant(best, prefilling);
}

void FairShare::on_prefill(const Sequence& sequence, int rows, Candidates prefilling) {
  TenantShare& share = *sequence.share;
  count_overtake(share.prefill_overtakes, sequence, prefilling);
  prefill_level_ = std::max(prefill_level_, share.prefill_rows);
  share.prefill_rows += rows;
}

Sequence& FairShare::next_to_preempt(Candidates running, Resource resource) {
  return first_by(running, [&](const Sequence& sequence) {
    return std::tuple(-held_by_tenant(sequence, resource), -int64_t{sequence.priority},
                      -static_cast<int64_t>(sequence.arrival));
  });
}

void FairShare::on_preempt(Sequence& sequence) {
  --sequence.share->running;
  if (++sequence.preemptions >= kMaxOvertakes) sequence.priority = kTopPriority;
}

bool FairShare::should_yield_slot(const Sequence& running, const Sequence& waiting) {
  return running.share->running > waiting.share->running + 1;
}

bool FairShare::should_yield_blocks(const Sequence& running, int64_t held, const Sequence& waiting,
                                    int64_t wanted) {
  const int64_t after = waiting.share->blocks + wanted;
  if (after <= running.share->blocks - held) return true;
  // A sequence so long that its tenant would be left with less must get on between preemptions.
  return running.computed >= running.safe_until && 2 * after <= running.share->blocks;
}

void FairShare::clear_blocks() {
  for (auto& [tenant, share] : tenants_) share.blocks = 0;
}

}  // namespace tokenmill
