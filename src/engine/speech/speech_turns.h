#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>

namespace tokenmill {

/// Shares the speech engine's time: equally between tenants, and between encoding and decoding so
/// that text keeps coming while windows queue for the encoder. It has no clock.
class SpeechTurns {
 public:
  /// The seconds that a tenant has had. Time in which it had no work is not saved up.
  double used(uint64_t tenant) const {
    const auto found = used_.find(tenant);
    return found != used_.end() ? found->second : 0;
  }

  /// Whether a step for these tenants' windows goes before a slice of this tenant's encoding.
  bool decodes_first(std::span<const uint64_t> decoding, uint64_t encoding) const {
    double least = used(decoding.front());
    bool is_shared = false;
    for (const uint64_t tenant : decoding) {
      least = std::min(least, used(tenant));
      is_shared = is_shared || tenant == encoding;
    }
    return least < used(encoding) || (is_shared && decoding_due_ > 0);
  }

  void charge_encoding(uint64_t tenant, double seconds) {
    used_[tenant] += seconds;
    // A smaller share lets more windows gather in each step, where they cost less.
    constexpr double kDecodingShare = 0.5;
    decoding_due_ = kDecodingShare * seconds;
  }

  /// With a tenant for each of the step's windows.
  void charge_decoding(std::span<const uint64_t> tenants, double seconds) {
    for (const uint64_t tenant : tenants) {
      used_[tenant] += seconds / static_cast<double>(tenants.size());
    }
    decoding_due_ -= seconds;
  }

  /// Counts from the least that any of the tenants with work has had, and forgets those below it.
  void settle(std::span<const uint64_t> working) {
    if (working.empty()) return used_.clear();
    double least = used(working.front());
    for (const uint64_t tenant : working) least = std::min(least, used(tenant));
    for (auto& [tenant, seconds] : used_) seconds -= least;
    std::erase_if(used_, [](const auto& entry) { return entry.second <= 0; });
  }

 private:
  std::map<uint64_t, double> used_;
  double decoding_due_ = 0;
};

}  // namespace tokenmill
