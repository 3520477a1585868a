#include "base/resource_limits.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace tokenmill {
namespace {

using Words = std::vector<std::string>;

/// The words of each line; nothing if the file is unreadable.
std::vector<Words> read_table(const std::filesystem::path& path) {
  std::vector<Words> rows;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream stream(line);
    Words& row = rows.emplace_back();
    for (std::string word; stream >> word;) row.push_back(word);
  }
  return rows;
}

/// One of the kernel's short files of counts, read without allocating. Empty if it is unreadable.
class CountFile {
 public:
  explicit CountFile(const std::filesystem::path& path) {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    for (ssize_t got = 0; (got = read(file, bytes_.data() + size_, bytes_.size() - size_)) > 0;) {
      size_ += got;
    }
    close(file);
  }

  /// Empty for "max" and -1, which mean no limit.
  std::optional<uint64_t> first() const { return parse(text()); }
  std::optional<uint64_t> second() const { return parse(after(text(), ' ')); }

  /// The count on the line that starts with the word `name`.
  std::optional<uint64_t> named(std::string_view name) const {
    for (std::string_view rest = text(); !rest.empty(); rest = after(rest, '\n')) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      if (line.substr(0, line.find_first_of(kBlanks)) != name) continue;
      const std::optional<uint64_t> count = parse(line.substr(name.size()));
      return count && line.ends_with("kB") ? *count * 1024 : count;
    }
    return std::nullopt;
  }

 private:
  static constexpr std::string_view kBlanks = " \t";

  static std::string_view after(std::string_view text, char separator) {
    const size_t at = text.find(separator);
    return at == std::string_view::npos ? std::string_view() : text.substr(at + 1);
  }

  static std::optional<uint64_t> parse(std::string_view text) {
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
    uint64_t count = 0;
    const auto result = std::from_chars(text.data(), text.data() + text.size(), count);
    return result.ec == std::errc() ? std::optional(count) : std::nullopt;
  }

  std::string_view text() const { return {bytes_.data(), size_}; }

  std::array<char, 16384> bytes_{};
  size_t size_ = 0;
};

bool lists_controller(const std::string& list, std::string_view controller) {
  return ("," + list + ",").find("," + std::string(controller) + ",") != std::string::npos;
}

/// This process's group in the v1 hierarchy of `controller`, or in the v2 one if that is empty.
std::optional<std::filesystem::path> own_group(const std::filesystem::path& root,
                                               std::string_view controller) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    if (controller.empty() ? controllers.empty() : lists_controller(controllers, controller)) {
      return group;
    }
  }
  return std::nullopt;
}

/// The folders of this process's group and of every visible group around it, v1 and v2.
std::vector<std::filesystem::path> group_folders(const std::filesystem::path& root,
                                                 std::string_view controller) {
  std::vector<std::filesystem::path> folders;
  // A row is: id, parent, device, mounted group, mount point, ..., type, source, options.
  for (const Words& mount : read_table(root / "proc/self/mountinfo")) {
    if (mount.size() < 10) continue;
    const std::string& type = mount[mount.size() - 3];
    const bool is_v1 = type == "cgroup" && lists_controller(mount.back(), controller);
    if (!is_v1 && type != "cgroup2") continue;
    const auto group = own_group(root, is_v1 ? controller : "");
    if (!group) continue;
    folders.push_back(root / std::filesystem::path(mount[4]).relative_path());
    for (const std::filesystem::path& step : group->lexically_relative(mount[3])) {
      if (step == "." || step == "..") break;
      folders.push_back(folders.back() / step);
    }
  }
  return folders;
}

template <typename T>
void lower_to(std::optional<T>& least, T value) {
  least = std::min(least.value_or(value), value);
}

}  // namespace

std::optional<double> cpu_quota(const std::filesystem::path& root) {
  std::optional<double> least;
  const auto consider = [&](std::optional<uint64_t> quota, std::optional<uint64_t> period) {
    if (quota && period && *period > 0) {
      lower_to(least, static_cast<double>(*quota) / static_cast<double>(*period));
    }
  };
  for (const std::filesystem::path& group : group_folders(root, "cpu")) {
    const CountFile v2(group / "cpu.max");
    consider(v2.first(), v2.second());
    consider(CountFile(group / "cpu.cfs_quota_us").first(),
             CountFile(group / "cpu.cfs_period_us").first());
  }
  return least;
}

MemoryGauge::MemoryGauge(const std::filesystem::path& root) : meminfo_(root / "proc/meminfo") {
  for (const std::filesystem::path& group : group_folders(root, "memory")) {
    const auto add = [&](const char* limit, const char* usage, bool is_v1) {
      std::error_code ignored;
      if (!exists(group / limit, ignored)) return;
      limits_.push_back({group / limit, group / usage, group / "memory.stat", is_v1});
    };
    add("memory.max", "memory.current", false);
    add("memory.high", "memory.current", false);
    add("memory.limit_in_bytes", "memory.usage_in_bytes", true);
  }
}

std::optional<MemoryLevel> MemoryGauge::read() const {
  constexpr uint64_t kNoV1Limit = uint64_t{1} << 62;
  std::optional<MemoryLevel> least;
  const CountFile system(meminfo_);
  if (const auto left = system.named("MemAvailable:")) {
    least = {*left, system.named("MemTotal:").value_or(*left)};
  }
  for (const Limit& group : limits_) {
    const std::optional<uint64_t> limit = CountFile(group.limit).first();
    if (!limit || *limit >= kNoV1Limit) continue;
    const CountFile statistics(group.statistics);
    const uint64_t cache =
        statistics.named(group.is_v1 ? "total_active_file" : "active_file").value_or(0) +
        statistics.named(group.is_v1 ? "total_inactive_file" : "inactive_file").value_or(0);
    const uint64_t usage = CountFile(group.usage).first().value_or(0);
    const uint64_t left = *limit - std::min(*limit, usage - std::min(usage, cache));
    if (!least || left < least->left) least = {left, *limit};
  }
  return least;
}

std::optional<uint64_t> process_bytes(const std::filesystem::path& root, std::string_view name) {
  return CountFile(root / "proc/self/status").named(name);
}

}  // namespace tokenmill
