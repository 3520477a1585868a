#include "http/wire.h"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "base/strings.h"

namespace tokenmill {

class RequestParser::Beast : public boost::beast::http::basic_parser<true> {
 public:
  using Code = boost::beast::error_code;
  using Text = boost::beast::string_view;

  HttpHead head;
  std::string body;
  size_t max_body_bytes = 0;
  bool speaks_1_1 = false;
  bool expects_continue = false;
  bool body_started = false;

 private:
  void on_request_impl(boost::beast::http::verb /*verb*/, Text method, Text target, int version,
                       Code& /*error*/) override {
    head.method = method;
    head.target = target;
    speaks_1_1 = version >= 11;
  }

  void on_field_impl(boost::beast::http::field /*field*/, Text name, Text value,
                     Code& error) override {
    if (head_ended_) return;
    if (head.headers.size() == kMaxHeaders) {
      error = boost::beast::http::error::header_limit;
    } else {
      head.headers.emplace_back(lowercase(name), value);
    }
  }

  void on_header_impl(Code& error) override {
    head_ended_ = true;
    expects_continue = speaks_1_1 && lowercase(head.header("expect")) == "100-continue";
    // Such a body has no known end, and would be read as the next request.
    if (!head.header("transfer-encoding").empty() && !chunked()) {
      error = boost::beast::http::error::bad_transfer_encoding;
    }
  }

  size_t on_body_impl(Text part, Code& /*error*/) override {
    body += part;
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

  bool head_ended_ = false;
};

RequestParser::RequestParser(size_t max_body_bytes) : beast_(std::make_unique<Beast>()) {
  beast_->max_body_bytes = max_body_bytes;
  beast_->body_limit(max_body_bytes);
  beast_->header_limit(kMaxHeadBytes);
}

RequestParser::~RequestParser() = default;

void RequestParser::parse(std::string& input) {
  using Fault = boost::beast::http::error;
  const bool had_head = has_head();
  // Beast counts its limit afresh after each part of a head that it takes, so it gets all at once.
  if (!had_head &&
      std::string_view(input).substr(0, kMaxHeadBytes).find("\r\n\r\n") == std::string_view::npos) {
    if (input.size() < kMaxHeadBytes) return;
    throw ApiError(431, fmt::format("The request's head is over {} bytes.", kMaxHeadBytes));
  }
  // Beast asserts that it has the five bytes of the shortest chunked body.
  if (had_head && beast_->chunked() && !beast_->body_started && input.size() < 5) return;
  size_t used = 0;
  Beast::Code error;
  while (!error && used < input.size() && !done() && has_head() == had_head) {
    used += beast_->put(boost::asio::const_buffer(&input[used], input.size() - used), error);
  }
  input.erase(0, used);
  if (had_head && used > 0) beast_->body_started = true;

  if (error == Fault::body_limit) {
    throw ApiError(413, fmt::format("The request's body is over {} bytes (--max-body-bytes).",
                                    beast_->max_body_bytes));
  }
  if (error == Fault::header_limit) {
    throw ApiError(431, fmt::format("The request has over {} headers.", kMaxHeaders));
  }
  const bool incomplete = error == Fault::need_more && had_head && input.size() < kMaxHeadBytes;
  if (error && !incomplete) {
    throw ApiError(400, fmt::format("The request is not valid HTTP: {}.", error.message()));
  }
}

bool RequestParser::has_head() const {
  return beast_->is_header_done();
}

bool RequestParser::done() const {
  return beast_->is_done();
}

HttpHead& RequestParser::head() {
  return beast_->head;
}

std::string& RequestParser::body() {
  return beast_->body;
}

bool RequestParser::keep_alive() const {
  return beast_->keep_alive();
}

bool RequestParser::speaks_1_1() const {
  return beast_->speaks_1_1;
}

bool RequestParser::expects_continue() const {
  return beast_->expects_continue;
}

std::string format_reply(const HttpReply& reply, const Framing& framing) {
  namespace http = boost::beast::http;
  const std::string_view reason = http::obsolete_reason(http::int_to_status(reply.status));
  std::string out =
      fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nConnection: {}\r\n", reply.status, reason,
                  reply.content_type, framing.keep_alive ? "keep-alive" : "close");
  for (const auto& [name, value] : reply.headers) out += fmt::format("{}: {}\r\n", name, value);
  if (!reply.streamed) {
    out += fmt::format("Content-Length: {}\r\n", reply.body.size());
  } else if (framing.chunked) {
    out += "Transfer-Encoding: chunked\r\n";
  }
  out += "\r\n";
  if (!framing.head_only) out += reply.body;
  return out;
}

void append_stream_part(std::string& out, std::string_view part, bool last,
                        const Framing& framing) {
  if (!framing.chunked) {
    out += part;
    return;
  }
  if (!part.empty()) out += fmt::format("{:x}\r\n{}\r\n", part.size(), part);
  if (last) out += "0\r\n\r\n";
}

}  // namespace tokenmill
