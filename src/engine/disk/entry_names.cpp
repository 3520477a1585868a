#include "engine/disk/entry_names.h"

#include <openssl/sha.h>

#include <string>

#include "base/error.h"

namespace tokenmill {
namespace {

EntryName chained(const EntryName& before, std::span<const std::byte> more) {
  std::string bytes(before.begin(), before.end());
  bytes.append(reinterpret_cast<const char*>(more.data()), more.size());
  EntryName name;
  if (SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), name.data()) ==
      nullptr) {
    fail("cannot compute SHA-256");
  }
  return name;
}

}  // namespace

EntryNames::EntryNames(std::string_view identity, const Sequence& sequence, int blocks)
    : identity_(identity),
      salt_(sequence.cache_salt),
      tokens_(sequence.tokens.begin(), sequence.tokens.begin() + blocks * kBlockTokens) {}

EntryName EntryNames::name(int index, int slot) {
  if (chain_.empty()) {
    // The salt is a link of its own, so that none can spell another one's tokens.
    const std::string_view salt = salt_ ? *salt_ : std::string_view();
    chain_.push_back(
        chained(chained({}, as_bytes(std::span(identity_))), as_bytes(std::span(salt))));
  }
  while (std::ssize(chain_) <= index + 1) {
    const auto block = std::span(tokens_).subspan((chain_.size() - 1) * kBlockTokens, kBlockTokens);
    chain_.push_back(chained(chain_.back(), as_bytes(block)));
  }
  return chained(chain_[index + 1], as_bytes(std::span(&slot, 1)));
}

}  // namespace tokenmill
