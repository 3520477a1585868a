#include "engine/guide.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace tokenmill {
namespace {

constexpr const char* kGrammarTooAmbiguous = "the grammar is too ambiguous to follow";
constexpr const char* kGrammarStuck = "the model has no token with which the grammar could go on";

}  // namespace

Guide::Guide(std::shared_ptr<const Grammar> grammar, std::span<const TokenId> stop_tokens)
    : matcher_(std::move(grammar)), stop_tokens_(stop_tokens) {
  places_[0] = matcher_.place();
}

template <typename Work>
auto Guide::guarded(const Work& work) -> decltype(work()) {
  try {
    if (!overwhelmed_) return work();
  } catch (const std::exception&) {
    overwhelmed_ = true;
  }
  return {};
}

bool Guide::is_stop(TokenId token) const {
  return std::ranges::binary_search(stop_tokens_, token);
}

bool Guide::allows(int depth, TokenId token) {
  return guarded([&] {
    return is_stop(token) ? matcher_.is_complete(places_[depth])
                          : matcher_.after(places_[depth], token).has_value();
  });
}

bool Guide::extend(int depth, TokenId token) {
  if (is_stop(token)) return false;
  const auto next = guarded([&] { return matcher_.after(places_[depth], token); });
  if (next) places_[depth + 1] = *next;
  return next.has_value();
}

std::optional<TokenId> Guide::forced_token(int depth) {
  return guarded([&] { return matcher_.forced_token(places_[depth]); });
}

std::span<const uint32_t> Guide::mask(int depth, bool may_stop) {
  return guarded([&] {
    std::vector<uint32_t>& words = masks_[depth];
    matcher_.fill_mask(places_[depth], words);
    for (const TokenId token : stop_tokens_) words[token / 32] &= ~(1U << (token % 32));
    if (matcher_.is_complete(places_[depth]) &&
        (may_stop || std::ranges::all_of(words, [](uint32_t word) { return word == 0; }))) {
      for (const TokenId token : stop_tokens_) words[token / 32] |= 1U << (token % 32);
    }
    return std::span<const uint32_t>(words);
  });
}

const char* Guide::accept(TokenId token) {
  const bool fits = guarded([&] {
    return is_stop(token) ? matcher_.is_complete(matcher_.place()) : matcher_.accept(token);
  });
  places_[0] = matcher_.place();
  if (overwhelmed_) return kGrammarTooAmbiguous;
  return fits ? nullptr : kGrammarStuck;
}

bool Guide::blames_grammar(std::string_view error) {
  return error == kGrammarTooAmbiguous || error == kGrammarStuck;
}

}  // namespace tokenmill
