// HTTP/1.x as bytes, without any input or output.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "http/exchange.h"

namespace tokenmill {

inline constexpr size_t kMaxHeadBytes = size_t{32} << 10;
inline constexpr size_t kMaxHeaders = 128;

/// Reads one request.
class RequestParser {
 public:
  explicit RequestParser(size_t max_body_bytes);
  RequestParser(const RequestParser&) = delete;
  RequestParser& operator=(const RequestParser&) = delete;
  ~RequestParser();

  /// Removes what it can use from the front of `input`, pausing after the head. Throws ApiError.
  void parse(std::string& input);

  bool has_head() const;
  bool done() const;
  HttpHead& head();
  std::string& body();

  // Once there is a head:
  bool keep_alive() const;
  bool speaks_1_1() const;
  bool expects_continue() const;

 private:
  class Beast;
  std::unique_ptr<Beast> beast_;
};

/// How a reply is put on the wire, which depends on the request.
struct Framing {
  bool keep_alive = false;
  bool chunked = false;  ///< For a stream. If not, closing the connection ends it.
  bool head_only = false;
};

/// The status line, the headers and any body.
std::string format_reply(const HttpReply& reply, const Framing& framing);

/// Appends a part of a stream.
void append_stream_part(std::string& out, std::string_view part, bool last, const Framing& framing);

}  // namespace tokenmill
