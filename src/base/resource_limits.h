#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "base/machine.h"

// What Linux reports under `root`/proc and the cgroup mounts, v1 or v2. A limit on any enclosing
// group counts.
namespace tokenmill {

/// The processors' worth of time this process's groups may use; empty if unlimited.
std::optional<double> cpu_quota(const std::filesystem::path& root);

/// Reads how much memory is left, counting page cache as free. Only construction allocates.
class MemoryGauge {
 public:
  explicit MemoryGauge(const std::filesystem::path& root);

  /// Of the system or the group that has least left; empty if none of them says.
  std::optional<MemoryLevel> read() const;

 private:
  struct Limit {
    std::filesystem::path limit;
    std::filesystem::path usage;
    std::filesystem::path statistics;
    bool is_v1;
  };

  std::filesystem::path meminfo_;
  std::vector<Limit> limits_;
};

/// A size in this process's status, such as "VmHWM:"; empty if the kernel does not say.
std::optional<uint64_t> process_bytes(const std::filesystem::path& root, std::string_view name);

}  // namespace tokenmill
