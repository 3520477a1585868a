// The first line of the input is the Content-Type's parameters, and the rest is the body.
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "api/audio/multipart.h"
#include "api/audio/protocol.h"
#include "api/dialect.h"

namespace tokenmill {
namespace {

void read_form(const ApiRequest& request) {
  try {
    const std::string_view body = request.body;
    const char* end_of_last = body.data();
    for (const FormPart& part : parse_multipart_form(request.content_type, body)) {
      if (part.content.data() < end_of_last) std::abort();
      end_of_last = part.content.data() + part.content.size();
    }
    if (end_of_last > body.data() + body.size()) std::abort();
    parse_transcription(request, false);
  } catch (const std::exception&) {
    if (current_api_error().status != 400) std::abort();
  }
}

/// Whatever a file holds, it comes back as it was sent.
void send_as_file(const std::string& content) {
  if (("\r\n" + content).find("\r\n--b") != std::string::npos) return;
  const std::string body =
      "--b\r\nContent-Disposition: form-data; name=file\r\n\r\n" + content + "\r\n--b--";
  const auto parts = parse_multipart_form("multipart/form-data; boundary=b", body);
  if (parts.size() != 1 || parts[0].content != content) std::abort();
}

}  // namespace
}  // namespace tokenmill

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input(reinterpret_cast<const char*>(data), size);
  const size_t line = input.find('\n');
  const std::string type = "multipart/form-data; boundary=";
  tokenmill::read_form(
      {.content_type = type + input.substr(0, line), .body = input.substr(line + 1)});
  tokenmill::read_form(
      {.content_type = type + "b",
       .body = "--b\r\nContent-Disposition: form-data; name=" + input + "\r\n--b--"});
  tokenmill::send_as_file(input);
  return 0;
}
