#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/clock.h"

namespace tokenmill {

/// Downloads the URLs that strangers name, from some hosts alone. It sends no credentials and uses
/// no proxy. One thread drives all transfers and waits for none. Thread-safe.
class UrlFetcher {
 public:
  /// Its functions are called on the fetcher's thread.
  struct Download {
    std::string url;
    Instant deadline;
    size_t max_bytes = 0;
    /// Takes the next part of the file. False ends the download as a failure.
    std::function<bool(std::string_view part)> on_data;
    /// Called once, with what went wrong, or else with nothing. It must not throw.
    std::function<void(std::optional<std::string> failure)> on_end;
    std::shared_ptr<const std::atomic<bool>> cancelled;  ///< Is heeded after wake().
  };

  explicit UrlFetcher(std::vector<std::string> allowed_hosts);
  UrlFetcher(const UrlFetcher&) = delete;
  UrlFetcher& operator=(const UrlFetcher&) = delete;
  /// Drops the downloads that are left, without ending them.
  ~UrlFetcher();

  /// Why `url` may not be fetched, if so. It quotes no more than the host.
  std::optional<std::string> objection_to(const std::string& url) const;

  void start(Download download);
  void wake();

 private:
  class Transfer;

  void work(const std::stop_token& stop);

  std::vector<std::string> allowed_hosts_;
  std::shared_ptr<void> multi_;  ///< libcurl's. Null if no host is allowed.
  std::mutex mutex_;
  std::vector<Download> waiting_;
  std::jthread thread_;
};

}  // namespace tokenmill
