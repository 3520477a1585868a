#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>

#include "scheduler/sequence.h"

namespace tokenmill {

/// How often a tenant's oldest sequence is passed over, or one is preempted, before it goes first.
inline constexpr int kMaxOvertakes = 8;

/// What has run short.
enum class Resource : uint8_t { slots, blocks };

/// What a tenant holds and has had.
struct TenantShare {
  int sequences = 0;
  int running = 0;
  int64_t blocks = 0;  ///< Counted only when they run short.
  uint64_t last_admission = 0;
  uint64_t prefill_rows = 0;
  int admission_overtakes = 0;
  int prefill_overtakes = 0;
};

/// Decides whose turn it is. Tenants share slots, blocks and prefill rows equally, whatever
/// priorities they ask for. Within a tenant priority rules, and age overrules it, so nothing
/// starves. Every list of candidates is in order of arrival and not empty.
class FairShare {
 public:
  using Candidates = std::span<Sequence* const>;

  void join(Sequence& sequence);
  void leave(Sequence& sequence, bool was_running);

  static Sequence& next_to_admit(Candidates waiting, Resource resource);
  void on_admit(Sequence& sequence, Candidates waiting);

  /// Prefers the shortest, so that a short prompt does not wait for the whole of a long one.
  static Sequence& next_to_prefill(Candidates prefilling);
  void on_prefill(const Sequence& sequence, int rows, Candidates prefilling);

  static Sequence& next_to_preempt(Candidates running, Resource resource);
  static void on_preempt(Sequence& sequence);

  /// Whether giving the place of `running` to `waiting` would even out their tenants' shares.
  static bool should_yield_slot(const Sequence& running, const Sequence& waiting);

  /// The same for its `held` blocks, of which `waiting` needs `wanted`.
  static bool should_yield_blocks(const Sequence& running, int64_t held, const Sequence& waiting,
                                  int64_t wanted);

  void clear_blocks();

 private:
  std::unordered_map<uint64_t, TenantShare> tenants_;
  uint64_t admissions_ = 0;
  uint64_t prefill_level_ = 0;  ///< The rows of the least served tenant that has work.
};

}  // namespace tokenmill
