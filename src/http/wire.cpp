#include "http/wire.h"

#include <boost/beast/http/status.hpp>

namespace tokenmill {

RequestParser::RequestParser(size_t max_body_bytes, size_t max_file_bytes, bool takes_images)
    : max_body_bytes_(max_body_bytes),
      max_file_bytes_(max_file_bytes),
      takes_images_(takes_images) {
  header_limit(kMaxHeadBytes);
}

void RequestParser::choose_body_limit() {
  const Route* route = find_endpoint(head_.method, head_.path()).route;
  const Body kind = route != nullptr ? route->body : Body::text;
  brings_file_ = kind == Body::file || (kind == Body::chat && takes_images_);
  if (brings_file_) max_body_bytes_ = max_file_bytes_;
  body_limit(max_body_bytes_);
}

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
  if (had_head && chunked() && !body_started_ && input.size() < 5) return;
  size_t used = 0;
  Code error;
  while (!error && used < input.size() && !done() && has_head() == had_head) {
    used += put(boost::asio::const_buffer(&input[used], input.size() - used), error);
  }
  input.erase(0, used);
  if (had_head && used > 0) body_started_ = true;

  if (error == Fault::body_limit) {
    throw ApiError(413, fmt::format("The request's body is over {} bytes (--max-body-bytes).",
                                    max_body_bytes_));
  }
  if (error == Fault::header_limit) {
    throw ApiError(431, fmt::format("The request has over {} headers.", kMaxHeaders));
  }
  const bool incomplete = error == Fault::need_more && had_head && input.size() < kMaxHeadBytes;
  if (error && !incomplete) {
    throw ApiError(400, fmt::format("The request is not valid HTTP: {}.", error.message()));
  }
}

std::string format_reply(const HttpReply& reply, const BodyFraming& framing) {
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
                        const BodyFraming& framing) {
  if (!framing.chunked) {
    out += part;
    return;
  }
  if (!part.empty()) out += fmt::format("{:x}\r\n{}\r\n", part.size(), part);
  if (last) out += "0\r\n\r\n";
}

}  // namespace tokenmill
