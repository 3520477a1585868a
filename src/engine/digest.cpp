#include "engine/digest.h"

#include <openssl/sha.h>

#include <string>

#include "backend/adapter.h"
#include "base/error.h"

namespace tokenmill {

Digest chained(const Digest& before, std::span<const std::byte> more) {
  std::string bytes(before.begin(), before.end());
  bytes.append(reinterpret_cast<const char*>(more.data()), more.size());
  Digest digest;
  if (SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data()) ==
      nullptr) {
    fail("cannot compute SHA-256");
  }
  return digest;
}

Digest digest_of(const Adapter& adapter) {
  Digest digest{};
  adapter.for_each_piece(
      [&](std::span<const std::byte> piece) { digest = chained(digest, piece); });
  return digest;
}

}  // namespace tokenmill
