#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "engine/pacer.h"
#include "scheduler/scheduler.h"

namespace tokenmill {

/// Keeps any tenant to two thirds of the engine's time while another has work, whatever makes its
/// steps slow. One that has had more sits out steps, and its own steps get fewer rows. What a step
/// would take without it counts as the others' time, so rows that ride along for free cost nothing.
/// It has no clock, and only construction allocates.
class TimeShare {
 public:
  explicit TimeShare(int max_sequences);

  /// Sets each sequence's `paused`, and returns the most prefill rows that the step should have.
  int pause(std::span<Sequence* const> running);

  /// Part of the step's time went on this tenant alone.
  void charge(uint64_t tenant, double seconds);

  /// The step that was planned after pause(), which may be empty.
  void begin(const Step& step, const Pacer& pacer);

  /// That step took `seconds` in all. The next may have been planned meanwhile.
  void end(double seconds);

 private:
  /// A tenant's part in the step.
  struct Use {
    uint64_t tenant = 0;
    int rows = 0;
    double cost = 0;  ///< As the pacer models it.
    double seconds = 0;
  };

  /// For a tenant that has lately had more than its share.
  struct Account {
    uint64_t tenant = 0;
    double debt = 0;  ///< In seconds.
    int most_rows = std::numeric_limits<int>::max();
    uint64_t next_arrival = 0;  ///< Where its decodes go on, when they take turns.
    bool will_sit_out = false;
    bool sits_out = false;

    // The last step that it sat out.
    double others_seconds = 0;
    double others_cost = 0;
    double freshness = 1;
  };

  Account* find_account(uint64_t tenant);
  Use& use_of(uint64_t tenant);
  static bool limit_decodes(Account& account, std::span<Sequence* const> running);
  static double time_of_others(const Account& account, const Use& own, const Use& all,
                               double seconds);
  void settle(Account& account, const Use& all, double seconds);

  std::vector<Account> accounts_;
  std::vector<Use> uses_;
  bool will_be_shared_ = false;  ///< Several tenants may take part in the step.
  bool is_shared_ = false;
};

}  // namespace tokenmill
