#include "base/mapping_faults.h"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace tokenmill {
namespace {

/// A signal handler may not take a mutex.
class SpinLock {
 public:
  void lock() {
    while (held_.test_and_set(std::memory_order_acquire)) poll(nullptr, 0, 1);
  }
  void unlock() { held_.clear(std::memory_order_release); }

 private:
  std::atomic_flag held_;
};

struct WatchedMapping {
  size_t size;
  std::string message;
};

struct WatchedMappings {
  SpinLock lock;  ///< No holder reads a mapping, so the handler never waits for its own thread.
  std::map<uintptr_t, WatchedMapping> by_address;
  struct sigaction previous{};
};

/// Never destroyed, since files may be unmapped while the process exits.
WatchedMappings& watched_mappings() {
  static auto* const mappings = new WatchedMappings;
  return *mappings;
}

/// The lock stays held to the end, so that of many faulting threads only one speaks.
void exit_if_watched(uintptr_t address) {
  WatchedMappings& watched = watched_mappings();
  const std::lock_guard guard(watched.lock);
  for (const auto& [start, mapping] : watched.by_address) {
    if (address - start >= mapping.size) continue;
    // A pipe that nobody reads must not keep the process alive.
    pollfd log{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
    if (poll(&log, 1, 1000) > 0) {
      [[maybe_unused]] const ssize_t written =
          write(STDERR_FILENO, mapping.message.data(), mapping.message.size());
    }
    _exit(1);
  }
}

void on_bus_error(int number, siginfo_t* cause, void* /*context*/) {
  if (cause->si_code == BUS_ADRERR) exit_if_watched(reinterpret_cast<uintptr_t>(cause->si_addr));
  sigaction(number, &watched_mappings().previous, nullptr);
  // A fault comes again when the handler returns, but a signal that was sent does not.
  if (cause->si_code <= 0) raise(number);
}

}  // namespace

void watch_mapping(std::span<const std::byte> bytes, const std::filesystem::path& path) {
  WatchedMappings& watched = watched_mappings();
  static std::once_flag installed;
  std::call_once(installed, [&] {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &watched.previous);
  });
  std::string message = fmt::format(
      "tokenmill: {} was truncated or became unreadable while in use; to replace a file that is "
      "in use, rename the new one over it\n",
      path.string());
  const std::lock_guard guard(watched.lock);
  watched.by_address[reinterpret_cast<uintptr_t>(bytes.data())] = {bytes.size(),
                                                                   std::move(message)};
}

void forget_mapping(std::span<const std::byte> bytes) {
  WatchedMappings& watched = watched_mappings();
  const std::lock_guard guard(watched.lock);
  watched.by_address.erase(reinterpret_cast<uintptr_t>(bytes.data()));
}

}  // namespace tokenmill
