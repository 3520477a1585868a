#include "text/bpe/added_tokens.h"

#include <algorithm>
#include <tuple>

#include "text/bpe/unicode.h"
#include "text/utf8.h"

namespace tokenmill::bpe {
namespace {

bool touches_word(std::string_view text, ByteRange range) {
  return (range.begin > 0 && is_word_char(last_char(text.substr(0, range.begin)).code)) ||
         (range.end < text.size() && is_word_char(first_char(text.substr(range.end)).code));
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  // A token that is part of a character would cut the text inside one.
  std::erase_if(tokens_, [](const AddedToken& token) {
    return token.content.empty() || !is_valid_utf8(token.content);
  });
  std::sort(tokens_.begin(), tokens_.end(), [](const AddedToken& a, const AddedToken& b) {
    return std::tie(a.content, a.id) < std::tie(b.content, b.id);
  });
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.content[0]));
}

const AddedToken* AddedTokenFinder::longest_prefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  auto begin = tokens_.begin();
  auto end = tokens_.end();
  // The candidates share text's first `depth` bytes and are longer than that.
  for (size_t depth = 0; depth < text.size() && begin != end; ++depth) {
    const auto byte = static_cast<uint8_t>(text[depth]);
    const auto byte_of = [&](const AddedToken& token) {
      return static_cast<uint8_t>(token.content[depth]);
    };
    begin = std::ranges::lower_bound(begin, end, byte, {}, byte_of);
    end = std::ranges::upper_bound(begin, end, byte, {}, byte_of);
    for (; begin != end && begin->content.size() == depth + 1; ++begin) longest = &*begin;
  }
  return longest;
}

void AddedTokenFinder::split(const MarkedText& input, bool parse_special,
                             const std::function<void(ByteRange)>& on_text,
                             const std::function<void(TokenId)>& on_token) const {
  const std::string_view text = input.text;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<uint8_t>(text[at])] ? longest_prefix(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    ByteRange found{at, at + token->content.size()};
    at = found.end;
    if (token->special && !parse_special) continue;
    if (token->single_word && touches_word(text, found)) continue;
    if (const size_t user_end = token->special ? input.user_end(found) : 0; user_end != 0) {
      at = user_end;  // The template's part of the match may begin a token of its own.
      continue;
    }
    const std::string_view before = text.substr(done, found.begin - done);
    if (token->lstrip) found.begin -= trailing_bytes(before, is_whitespace);
    if (token->rstrip) found.end += leading_bytes(text.substr(found.end), is_whitespace);
    if (done < found.begin) on_text({done, found.begin});
    on_token(token->id);
    done = at = found.end;
  }
  if (done < text.size()) on_text({done, text.size()});
}

}  // namespace tokenmill::bpe
