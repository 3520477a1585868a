#include "text/grammar/quota.h"

#include <utility>

#include "text/grammar/grammar.h"

namespace tokenmill {

class GrammarQuota::Charged : public Grammar {
 public:
  Charged(const Grammar& grammar, std::shared_ptr<GrammarQuota> quota, uint64_t tenant)
      : Grammar(grammar), quota_(std::move(quota)), tenant_(tenant) {
    const std::lock_guard lock(quota_->mutex_);
    const auto entry = quota_->held_.find(tenant);
    const size_t held = entry == quota_->held_.end() ? 0 : entry->second;
    if (held + 2 * bytes() > quota_->free_) {
      fail<GrammarQuotaExceeded>(
          "Your unfinished requests hold {} MiB of compiled schemas and grammars, and there is no "
          "room for another. Try again when some have ended.",
          held >> 20);
    }
    quota_->held_[tenant] += bytes();
    quota_->free_ -= bytes();
  }
  Charged(const Charged&) = delete;
  Charged& operator=(const Charged&) = delete;

  ~Charged() {
    const std::lock_guard lock(quota_->mutex_);
    quota_->free_ += bytes();
    size_t& held = quota_->held_[tenant_];
    held -= bytes();
    if (held == 0) quota_->held_.erase(tenant_);
  }

 private:
  std::shared_ptr<GrammarQuota> quota_;
  uint64_t tenant_;
};

std::shared_ptr<GrammarQuota> GrammarQuota::of_process() {
  static const auto kQuota = std::make_shared<GrammarQuota>(size_t{160} << 20);
  return kQuota;
}

std::shared_ptr<const Grammar> GrammarQuota::charge(const Grammar& grammar, uint64_t tenant) {
  return std::make_shared<const Charged>(grammar, shared_from_this(), tenant);
}

}  // namespace tokenmill
