#include "api/audio/multipart.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "base/strings.h"

namespace tokenmill {
namespace {

constexpr std::string_view kFormLineEnd = "\r\n";
/// RFC 2046 allows 70, which some clients exceed.
constexpr size_t kMaxBoundaryBytes = 200;
constexpr size_t kMaxPartHeadBytes = size_t{8} << 10;

[[noreturn]] void refuse_form(std::string_view cause) {
  fail<UsageError>("The multipart body is not valid: {}.", cause);
}

/// Removes and returns what comes before `separator`, which is removed too.
std::string_view take_field(std::string_view& text, std::string_view separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), field.size() + separator.size()));
  return field;
}

/// A parameter of a header such as `form-data; name="file"; filename="a;b.wav"`.
std::optional<std::string> header_parameter(std::string_view header, std::string_view wanted) {
  take_field(header, ";");
  while (!header.empty()) {
    const std::string name = lowercase(trimmed(take_field(header, "=")));
    header = trimmed(header);
    std::string value;
    if (header.starts_with('"')) {
      size_t at = 1;
      for (; at < header.size() && header[at] != '"'; ++at) {
        if (header[at] == '\\' && at + 1 < header.size()) ++at;
        value += header[at];
      }
      header.remove_prefix(at);
      take_field(header, ";");
    } else {
      value = trimmed(take_field(header, ";"));
    }
    if (name == wanted) return value;
  }
  return std::nullopt;
}

FormPart read_form_part(std::string_view part) {
  const size_t head_bytes = part.substr(0, kMaxPartHeadBytes).find("\r\n\r\n");
  // An empty part may share its blank line with the delimiter that follows.
  const bool is_all_head = part.size() < kMaxPartHeadBytes && part.ends_with(kFormLineEnd);
  if (head_bytes == std::string_view::npos && !is_all_head) {
    refuse_form("a part's headers do not end");
  }
  std::string_view head = take_field(part, "\r\n\r\n");
  std::optional<std::string> name;
  while (!head.empty()) {
    std::string_view line = take_field(head, kFormLineEnd);
    const std::string header = lowercase(trimmed(take_field(line, ":")));
    if (header == "content-disposition") name = header_parameter(line, "name");
  }
  if (!name) refuse_form("a part has no name in a Content-Disposition header");
  return {std::move(*name), part};
}

/// Unlike string_view::find(), memmem() is never quadratic.
size_t find_delimiter(std::string_view body, std::string_view delimiter) {
  const void* found =
      body.empty() ? nullptr : memmem(body.data(), body.size(), delimiter.data(), delimiter.size());
  if (found == nullptr) refuse_form("it ends before its closing boundary");
  return static_cast<const char*>(found) - body.data();
}

}  // namespace

bool is_multipart_form(std::string_view content_type) {
  return lowercase(trimmed(take_field(content_type, ";"))) == "multipart/form-data";
}

std::vector<FormPart> parse_multipart_form(std::string_view content_type, std::string_view body) {
  const std::string boundary = header_parameter(content_type, "boundary").value_or("");
  if (boundary.empty()) refuse_form("its Content-Type names no boundary");
  if (boundary.size() > kMaxBoundaryBytes) refuse_form("its boundary is too long");
  const std::string delimiter = "\r\n--" + boundary;
  const std::string_view first = std::string_view(delimiter).substr(kFormLineEnd.size());
  body.remove_prefix(body.starts_with(first) ? first.size()
                                             : find_delimiter(body, delimiter) + delimiter.size());
  std::vector<FormPart> parts;
  while (!body.starts_with("--")) {
    if (parts.size() == kMaxFormParts) refuse_form("it has too many parts");
    if (!trimmed(take_field(body, kFormLineEnd)).empty()) refuse_form("text follows a boundary");
    const size_t size = find_delimiter(body, delimiter);
    parts.push_back(read_form_part(body.substr(0, size)));
    body.remove_prefix(size + delimiter.size());
  }
  return parts;
}

}  // namespace tokenmill
