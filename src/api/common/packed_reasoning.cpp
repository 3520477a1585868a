#include "api/common/packed_reasoning.h"

#include <openssl/evp.h>

#include "text/utf8.h"

namespace tokenmill {
namespace {

/// "tokenmill:1:" in base64, so that the whole is base64 too.
constexpr std::string_view kPackedPrefix = "dG9rZW5taWxsOjE6";

/// What OpenSSL's `convert` writes into `room` bytes. Empty if it fails.
template <typename Convert>
std::string converted(std::string_view input, size_t room, Convert convert) {
  std::string output(room, '\0');
  const int size =
      convert(reinterpret_cast<unsigned char*>(output.data()),
              reinterpret_cast<const unsigned char*>(input.data()), static_cast<int>(input.size()));
  output.resize(size < 0 ? 0 : size);
  return output;
}

}  // namespace

std::string pack_reasoning(std::string_view text) {
  return std::string(kPackedPrefix) + converted(text, text.size() / 3 * 4 + 5, EVP_EncodeBlock);
}

std::string unpack_reasoning(std::string_view packed) {
  if (!packed.starts_with(kPackedPrefix)) return {};
  packed.remove_prefix(kPackedPrefix.size());
  std::string text = converted(packed, packed.size(), EVP_DecodeBlock);
  // Padding decodes as zeros.
  for (; packed.ends_with('=') && text.ends_with('\0'); packed.remove_suffix(1)) text.pop_back();
  return to_valid_utf8(text);
}

}  // namespace tokenmill
