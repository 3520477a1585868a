#include "api/json_writer.h"

#include <fmt/core.h>

#include "text/utf8.h"

namespace tokenmill {

JsonWriter& JsonWriter::raw(std::string_view json) {
  constexpr std::string_view kBeforeFirstValue = "{[: ";
  if (!out_.empty() && kBeforeFirstValue.find(out_.back()) == std::string_view::npos) out_ += ',';
  out_ += json;
  return *this;
}

JsonWriter& JsonWriter::value(double number) {
  std::string digits = fmt::format("{}", number);
  // Without a point, clients would read an integer.
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return raw(digits);
}

JsonWriter& JsonWriter::value(std::string_view text) {
  raw("\"");
  while (!text.empty()) {
    const auto [code, size, status] = first_char(text);
    // Some clients split a stream into lines at these as well.
    const bool ends_line = code == 0x85 || code == 0x2028 || code == 0x2029;
    if (code == '"' || code == '\\') out_ += '\\';
    if (code == '\n') {
      out_ += "\\n";
    } else if (code < 0x20 || code == 0x7f || ends_line) {
      out_ += fmt::format("\\u{:04x}", static_cast<uint32_t>(code));
    } else {
      append_utf8(out_, code);
    }
    text.remove_prefix(size);
  }
  return append('"');
}

}  // namespace tokenmill
