#include "api/common/packed_reasoning.h"

#include "api/common/base64_text.h"
#include "base/base64.h"
#include "text/utf8.h"

namespace tokenmill {
namespace {

/// "tokenmill:1:" in base64, so that the whole is base64 too.
constexpr std::string_view kPackedPrefix = "dG9rZW5taWxsOjE6";

}  // namespace

std::string pack_reasoning(std::string_view text) {
  return std::string(kPackedPrefix) + encode_base64(as_bytes(std::span(text)));
}

std::string unpack_reasoning(std::string_view packed) {
  if (!packed.starts_with(kPackedPrefix)) return {};
  packed.remove_prefix(kPackedPrefix.size());
  return to_valid_utf8(decode_base64(packed).value_or(""));
}

}  // namespace tokenmill
