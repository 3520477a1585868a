#include "text/framing.h"

#include <algorithm>

namespace tokenmill {
namespace {

size_t added_by(std::span<const Framing::Part> parts) {
  return std::ranges::count_if(parts, [](const Framing::Part& part) { return part.token >= 0; });
}

Encoding framed(std::span<const Framing::Part> parts, std::span<const TokenId> first,
                std::span<const TokenId> second, Truncation truncation) {
  const size_t room = truncation.max_tokens - std::min(truncation.max_tokens, added_by(parts));
  if (first.size() + second.size() > room) {
    const auto keep = [&](std::span<const TokenId>& text, size_t count) {
      text = truncation.keeps_end ? text.last(count) : text.first(count);
    };
    const bool first_is_longer = first.size() > second.size();
    std::span<const TokenId>& shorter = first_is_longer ? second : first;
    keep(shorter, std::min(shorter.size(), room / 2));
    keep(first_is_longer ? first : second, room - shorter.size());
  }

  Encoding encoding;
  encoding.tokens.reserve(first.size() + second.size() + parts.size());
  encoding.type_ids.reserve(encoding.tokens.capacity());
  for (const Framing::Part& part : parts) {
    std::span<const TokenId> tokens(&part.token, 1);
    if (part.token < 0) tokens = part.token == Framing::kFirstText ? first : second;
    encoding.tokens.insert(encoding.tokens.end(), tokens.begin(), tokens.end());
    encoding.type_ids.resize(encoding.tokens.size(), part.type_id);
  }
  return encoding;
}

}  // namespace

size_t Framing::single_size() const {
  return added_by(single);
}

size_t Framing::pair_size() const {
  return added_by(pair);
}

Encoding Framing::apply(std::span<const TokenId> text, Truncation truncation) const {
  return framed(single, text, {}, truncation);
}

Encoding Framing::apply(std::span<const TokenId> first, std::span<const TokenId> second,
                        Truncation truncation) const {
  return framed(pair, first, second, truncation);
}

Framing bert_framing(TokenId cls, TokenId sep) {
  return {{{cls}, {Framing::kFirstText}, {sep}},
          {{cls}, {Framing::kFirstText}, {sep}, {Framing::kSecondText, 1}, {sep, 1}}};
}

Framing roberta_framing(TokenId cls, TokenId sep) {
  return {{{cls}, {Framing::kFirstText}, {sep}},
          {{cls}, {Framing::kFirstText}, {sep}, {sep}, {Framing::kSecondText}, {sep}}};
}

}  // namespace tokenmill
