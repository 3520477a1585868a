#pragma once

#include <functional>
#include <memory>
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

  LoadClient(const std::string& api_key, int timeout_s);
  LoadClient(const LoadClient&) = delete;
  LoadClient& operator=(const LoadClient&) = delete;
  ~LoadClient();

  void start(Request request);
  int in_flight() const;

  /// Sleeps until a socket is ready or `seconds` pass, then runs the callbacks that are due.
  void poll(double seconds);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tokenmill
