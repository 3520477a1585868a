#pragma once

#include <curl/curl.h>

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace tokenmill {

/// Many HTTP requests at once on the calling thread, over reused connections. It follows no
/// redirect and uses no proxy, since either would be measured too.
class LoadClient {
 public:
  struct Request {
    std::string url;
    std::string body;                                ///< JSON to post; empty for a GET.
    std::function<bool(std::string_view)> on_bytes;  ///< False stops the transfer.
    /// `error` is empty if the whole reply arrived.
    std::function<void(long status, std::string_view error)> on_end;
  };

  struct Page {
    long status = 0;
    std::string body;
    std::string error;  ///< Empty if all of it arrived.
  };

  LoadClient(const std::string& api_key, int timeout_s);
  LoadClient(const LoadClient&) = delete;
  LoadClient& operator=(const LoadClient&) = delete;
  ~LoadClient();

  void start(Request request);
  int in_flight() const { return static_cast<int>(requests_.size()); }

  /// Blocks until no request is in flight. A body over 16 MiB is an error.
  Page get(const std::string& url);

  /// Sleeps until a socket is ready or `seconds` pass, then runs the callbacks that are due.
  void poll(double seconds);

 private:
  void remove(CURL* handle);

  CURLM* multi_ = nullptr;
  curl_slist* headers_ = nullptr;
  long timeout_s_;
  std::map<CURL*, Request> requests_;
};

}  // namespace tokenmill
