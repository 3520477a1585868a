#include "engine/disk/entry_names.h"

#include "engine/digest.h"

namespace tokenmill {

EntryNames::EntryNames(std::string_view identity, const Sequence& sequence, int blocks)
    : identity_(identity),
      salt_(sequence.cache_salt),
      tokens_(sequence.tokens.begin(), sequence.tokens.begin() + blocks * kBlockTokens),
      image_runs_(sequence.image_runs) {}

EntryName EntryNames::name(int index, int slot) {
  if (chain_.empty()) {
    // The salt is a link of its own, so that none can spell another one's tokens.
    const std::string_view salt = salt_ ? *salt_ : std::string_view();
    chain_.push_back(
        chained(chained({}, as_bytes(std::span(identity_))), as_bytes(std::span(salt))));
  }
  while (std::ssize(chain_) <= index + 1) {
    const int end = static_cast<int>(chain_.size()) * kBlockTokens;
    const auto block = std::span(tokens_).subspan(end - kBlockTokens, kBlockTokens);
    chain_.push_back(chained(chain_.back(), as_bytes(block)));
    if (const Digest images = images_before(image_runs_, end); images != Digest{}) {
      chain_.back() = chained(chain_.back(), as_bytes(std::span(images)));
    }
  }
  return chained(chain_[index + 1], as_bytes(std::span(&slot, 1)));
}

}  // namespace tokenmill
