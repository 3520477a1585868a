#include "service/fair_budget.h"

#include <algorithm>

namespace tokenmill {

bool FairBudget::held_by_others(int tenant) {
  const std::lock_guard lock(mutex_);
  return all_held_ > held_.at(tenant);
}

size_t FairBudget::limit_beside(size_t others) const {
  if (others >= options_.total) return 0;
  return std::max<size_t>(1, static_cast<double>(options_.total - others) * options_.share);
}

bool FairBudget::resize(Claim& claim, size_t size, bool under_way) {
  const std::lock_guard lock(mutex_);
  size_t& own = held_[claim.tenant_];
  const size_t others = all_held_ - own;
  const size_t wanted = own - claim.size_ + size;
  const auto stretched = [](size_t limit) { return limit + limit / 4; };
  const bool fits =
      under_way ? wanted <= stretched(most()) && others + wanted <= stretched(options_.total)
                : wanted <= limit_beside(others);
  if (!fits && size > std::max(claim.size_, options_.small)) return false;
  claim.size_ = size;
  own = wanted;
  all_held_ = others + wanted;
  return true;
}

}  // namespace tokenmill
