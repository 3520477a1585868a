#include "api/common/base64_text.h"

#include <openssl/evp.h>

namespace tokenmill {

std::string encode_base64(std::span<const std::byte> bytes) {
  // OpenSSL ends it with a zero, which a string has room for.
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

}  // namespace tokenmill
