// Input that starts with a brace is a request's body; anything else is bytes from a connection.
#include <cstdint>
#include <cstdlib>

#include "api/anthropic/protocol.h"
#include "api/openai/protocol.h"
#include "api/responses/protocol.h"
#include "base/json.h"
#include "http/wire.h"

namespace tokenmill {
namespace {

/// Whatever the input, the client must get a 4xx with valid JSON.
void check_refusal() {
  const ApiError error = current_api_error();
  if (error.status >= 500 || !Json::accept(kOpenAiDialect.write_error(error))) std::abort();
}

template <typename Parse>
void read_body_with(std::string_view body, const Parse& parse) {
  try {
    const auto request = std::make_shared<const Json>(ApiRequest{.body = std::string(body)}.json());
    params_for(parse(request).request, {});
  } catch (const std::exception&) {
    check_refusal();
  }
}

void read_body(std::string_view body) {
  for (const bool chat : {false, true}) {
    read_body_with(body, [&](const auto& request) { return parse_completion(request, chat); });
  }
  ResponseStore store(1);
  read_body_with(body,
                 [&](const auto& request) { return responses::parse_request(*request, store, 0); });
  read_body_with(body, [](const auto& request) { return anthropic::parse_request(*request); });
}

void read_connection(std::string_view bytes) {
  const size_t piece = 1 + bytes.size() % 64;
  RequestParser parser(1024);
  std::string input;
  try {
    for (size_t at = 0; at < bytes.size(); at += piece) {
      input += bytes.substr(at, piece);
      parser.parse(input);
    }
    parser.parse(input);
  } catch (const std::exception&) {
    check_refusal();
  }
  parser.head().path();
  parser.head().query("model");
  for (const auto& [name, value] : parser.head().headers) {  // Some are sent back.
    if (value.find_first_of("\r\n") != std::string::npos) std::abort();
  }
  if (parser.body().size() > 1024) std::abort();
}

}  // namespace
}  // namespace tokenmill

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (input.starts_with('{')) {
    tokenmill::read_body(input);
  } else {
    tokenmill::read_connection(input);
  }
  return 0;
}
