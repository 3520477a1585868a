#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tokenmill {

/// How one request went. Times are in seconds from when it was due.
struct RequestResult {
  std::string failure;  ///< A short cause that like failures share. Empty on success.
  std::string detail;
  double first_token = 0;
  double total = 0;
  std::vector<double> gaps;  ///< Between events that carried output.
  std::optional<int64_t> prompt_tokens;
  std::optional<int64_t> output_tokens;
  int64_t output_events = 0;
};

/// Follows one streamed completion: server-sent events, cut at any points.
class StreamedReply {
 public:
  /// False once the reply is known to have failed, so that no more need be read.
  bool read(std::string_view bytes, double now);

  /// For a reply that ended with `status`.
  RequestResult finish(long status, double now);

  /// For a transfer that broke off.
  RequestResult abort(std::string_view cause);

 private:
  void read_line(std::string_view line, double now);
  void read_event(double now);
  void set_failure(std::string_view cause, std::string_view detail = "");

  RequestResult result_;
  std::string opening_;  ///< The body's start, to explain a failure with.
  std::string line_;
  std::string data_;
  double last_output_ = 0;
  bool after_return_ = false;
  bool has_events_ = false;
  bool ended_ = false;
};

/// The message in an error's body, or else the body, cut short and on one line.
std::string error_message_in(std::string_view body);

}  // namespace tokenmill
