#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "hub/hub_settings.h"

namespace tokenmill {

/// A failure that another attempt may not meet: a lost connection, a time-out, a busy server.
class TransientError : public Error {
 public:
  using Error::Error;
};

struct HubResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  ///< Names in lower case.

  std::string header(const std::string& name) const;  ///< Empty if absent.
  std::optional<uint64_t> count(const std::string& name) const;
};

/// Bytes of a file. Without an `end`, all that follow.
struct DownloadRange {
  uint64_t begin = 0;
  std::optional<uint64_t> end;
};

/// HTTP requests to the hub over one reused connection. They follow redirects, and send the token
/// to the endpoint's own scheme, host and port only. Statuses 408, 429 and 5xx are TransientErrors.
class HubClient {
 public:
  /// Takes each piece of a 2xx response's body.
  using BodySink = std::function<void(const HubResponse&, std::string_view piece)>;

  explicit HubClient(HubSettings settings);

  const HubSettings& settings() const { return settings_; }

  /// From now on, a request that is told to come back later does so, up to five times.
  void wait_when_rate_limited() { waits_ = true; }

  /// Without a `sink` it is a HEAD. The hub describes a file in the X- headers of a redirect, so
  /// the result keeps those. Without a `range`, the whole request must fit the metadata time-out.
  /// A server may ignore the range and answer 200.
  HubResponse request(const std::string& url, const BodySink& sink = nullptr,
                      std::optional<DownloadRange> range = std::nullopt);

 private:
  struct Transfer;

  HubResponse follow(std::string url, const BodySink& sink, std::optional<DownloadRange> range);
  HubResponse send(const std::string& url, const BodySink& sink,
                   std::optional<DownloadRange> range);

  HubSettings settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
  bool waits_ = false;
};

/// Percent-encodes everything but unreserved characters and those in `kept`.
std::string url_encode(std::string_view text, std::string_view kept = "");

}  // namespace tokenmill
