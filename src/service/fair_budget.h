#pragma once

#include <cstddef>
#include <mutex>
#include <vector>

namespace tokenmill {

/// A resource that tenants draw on. Each may take only a part of what the others have left, so a
/// newcomer always finds some, however many tenants there are. Thread-safe.
class FairBudget {
 public:
  struct Options {
    size_t total = 0;
    double share = 1;  ///< The part that one tenant may take.
    size_t small = 0;  ///< Claims up to this size are always granted.
  };

  /// What one holder has. Destroying it gives that back.
  class Claim {
   public:
    Claim(FairBudget& budget, int tenant) : budget_(budget), tenant_(tenant) {}
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { resize(0); }

    /// False, and nothing changes, if the tenant has no room. Shrinking always succeeds.
    bool resize(size_t size) { return budget_.resize(*this, size, false); }

    /// The same for work that is under way. It may go a quarter over what a tenant gets alone, so
    /// that later arrivals do not make it fail.
    bool extend(size_t size) { return budget_.resize(*this, size, true); }

   private:
    friend class FairBudget;

    FairBudget& budget_;
    int tenant_;
    size_t size_ = 0;
  };

  FairBudget(const Options& options, int tenants) : options_(options), held_(tenants) {}

  /// The most that a tenant gets when no other holds any.
  size_t most() const { return limit_beside(0); }

  bool held_by_others(int tenant);

 private:
  size_t limit_beside(size_t others) const;
  bool resize(Claim& claim, size_t size, bool under_way);

  const Options options_;
  std::mutex mutex_;
  std::vector<size_t> held_;
  size_t all_held_ = 0;
};

}  // namespace tokenmill
