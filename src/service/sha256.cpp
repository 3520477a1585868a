#include "service/sha256.h"

#include <openssl/sha.h>

#include "base/error.h"

namespace tokenmill {

Sha256 sha256(std::string_view bytes) {
  Sha256 result;
  if (SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), result.data()) ==
      nullptr) {
    fail("cannot compute SHA-256");
  }
  return result;
}

}  // namespace tokenmill
