// HTTP/1.x as bytes, without any input or output.
#pragma once

#include <boost/beast/http/basic_parser.hpp>
#include <cstddef>
#include <string>

#include "base/strings.h"
#include "http/exchange.h"

namespace tokenmill {

inline constexpr size_t kMaxHeadBytes = size_t{32} << 10;
inline constexpr size_t kMaxHeaders = 128;

/// Reads one request.
class RequestParser final : boost::beast::http::basic_parser<true> {
 public:
  /// `max_file_bytes` is the limit of a route that takes a file, and with `takes_images` of a chat.
  RequestParser(size_t max_body_bytes, size_t max_file_bytes, bool takes_images = false);
  explicit RequestParser(size_t max_body_bytes) : RequestParser(max_body_bytes, max_body_bytes) {}

  /// Removes what it can use from the front of `input`, pausing after the head. Throws ApiError.
  void parse(std::string& input);

  bool has_head() const { return is_header_done(); }
  bool done() const { return is_done(); }
  HttpHead& head() { return head_; }
  std::string& body() { return body_; }

  // Once there is a head:
  using basic_parser::keep_alive;
  bool speaks_1_1() const { return speaks_1_1_; }
  bool expects_continue() const { return expects_continue_; }
  bool brings_file() const { return brings_file_; }

 private:
  using Code = boost::beast::error_code;
  using Text = boost::beast::string_view;

  void on_request_impl(boost::beast::http::verb /*verb*/, Text method, Text target, int version,
                       Code& /*error*/) override {
    head_.method = method;
    head_.target = target;
    speaks_1_1_ = version >= 11;
    choose_body_limit();
  }

  void choose_body_limit();

  void on_field_impl(boost::beast::http::field /*field*/, Text name, Text value,
                     Code& error) override {
    if (head_ended_) return;
    if (head_.headers.size() == kMaxHeaders) {
      error = boost::beast::http::error::header_limit;
    } else {
      head_.headers.emplace_back(lowercase(name), value);
    }
  }

  void on_header_impl(Code& error) override {
    head_ended_ = true;
    expects_continue_ = speaks_1_1_ && lowercase(head_.header("expect")) == "100-continue";
    // Such a body has no known end, and would be read as the next request.
    if (!head_.header("transfer-encoding").empty() && !chunked()) {
      error = boost::beast::http::error::bad_transfer_encoding;
    }
  }

  size_t on_body_impl(Text part, Code& /*error*/) override {
    body_ += part;
    return part.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text part, Code& error) override {
    return on_body_impl(part, error);
  }

  void on_response_impl(int /*status*/, Text /*reason*/, int /*version*/,
                        Code& /*error*/) override {}
  void on_body_init_impl(const boost::optional<uint64_t>& /*size*/, Code& /*error*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, Text /*extensions*/, Code& /*error*/) override {}
  void on_finish_impl(Code& /*error*/) override {}
  // Only newer Boosts declare this one, so it cannot say `override`.
  void on_trailer_field_impl(boost::beast::http::field /*field*/, Text /*name*/, Text /*value*/,
                             Code& /*error*/) {}

  HttpHead head_;
  std::string body_;
  size_t max_body_bytes_;
  size_t max_file_bytes_;
  bool takes_images_;
  bool brings_file_ = false;
  bool speaks_1_1_ = false;
  bool expects_continue_ = false;
  bool head_ended_ = false;
  bool body_started_ = false;
};

/// How a reply is put on the wire, which depends on the request.
struct BodyFraming {
  bool keep_alive = false;
  bool chunked = false;  ///< For a stream. If not, closing the connection ends it.
  bool head_only = false;
};

/// The status line, the headers and any body.
std::string format_reply(const HttpReply& reply, const BodyFraming& framing);

/// Appends a part of a stream.
void append_stream_part(std::string& out, std::string_view part, bool last,
                        const BodyFraming& framing);

}  // namespace tokenmill
