#include "text/grammar/token_index.h"

#include <algorithm>
#include <array>

#include "text/utf8.h"

namespace tokenmill::grammar {
namespace {

constexpr size_t kLongestToken = 1024;
constexpr int kLongestPlainToken = 16;

/// The characters of a plain token, or 0.
int plain_length(std::string_view text) {
  int length = 0;
  for (; !text.empty(); ++length) {
    const auto [code, size, status] = take_char(text);
    if (status != Utf8Status::valid || code < 0x20 || code == '"' || code == '\\') return 0;
  }
  return length <= kLongestPlainToken ? length : 0;
}

void allow_token(std::span<uint32_t> mask, TokenId token) {
  mask[token / 32] |= 1U << (token % 32);
}

/// Replaces `states` with all that one more plain character leads to, kNoMatch included.
void step_over_plain_character(Automaton& automaton, std::vector<State>& states) {
  // The bounds of each byte of each form, from Unicode's table of well-formed UTF-8.
  constexpr auto kForms = std::to_array<std::string_view>(
      {" !", "#[", "]\x7F", "\xC2\xDF\x80\xBF", "\xE0\xE0\xA0\xBF\x80\xBF",
       "\xE1\xEC\x80\xBF\x80\xBF", "\xED\xED\x80\x9F\x80\xBF", "\xEE\xEF\x80\xBF\x80\xBF",
       "\xF0\xF0\x90\xBF\x80\xBF\x80\xBF", "\xF1\xF3\x80\xBF\x80\xBF\x80\xBF",
       "\xF4\xF4\x80\x8F\x80\xBF\x80\xBF"});
  const auto tidy = [](std::vector<State>& list) {
    std::sort(list.begin(), list.end());
    list.erase(std::unique(list.begin(), list.end()), list.end());
  };
  std::vector<State> reached;
  std::vector<State> before;
  std::vector<State> after;
  for (const std::string_view form : kForms) {
    after = states;
    for (size_t i = 0; i < form.size(); i += 2) {
      before.swap(after);
      after.clear();
      for (const State state : before) {
        for (int byte = static_cast<uint8_t>(form[i]); byte <= static_cast<uint8_t>(form[i + 1]);
             ++byte) {
          const State next = automaton.next(state, static_cast<uint8_t>(byte));
          if (after.empty() || after.back() != next) after.push_back(next);
        }
      }
      tidy(after);
    }
    reached.insert(reached.end(), after.begin(), after.end());
  }
  tidy(reached);
  states = std::move(reached);
}

/// The n for which a plain token may follow exactly if it has at most n characters, if there is
/// one.
std::optional<int> plain_room(Automaton& automaton, State state) {
  constexpr size_t kMostStates = 64;
  std::vector<State> states = {state};
  for (int room = 0; room < kLongestPlainToken; ++room) {
    const std::vector<State> before = states;
    step_over_plain_character(automaton, states);
    if (states.back() == kNoMatch) return room;
    if (states.front() == kNoMatch || states.size() > kMostStates) return std::nullopt;
    if (states == before) break;
  }
  return kLongestPlainToken;
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer, int vocab_size, std::span<const TokenId> markers)
    : texts_(vocab_size),
      plain_up_to_(kLongestPlainToken + 1, std::vector<uint32_t>(mask_words())) {
  std::vector<TokenId> plain;
  std::vector<TokenId> others;
  for (TokenId token = 0; token < std::min(vocab_size, tokenizer.size()); ++token) {
    const std::string_view bytes = tokenizer.token_bytes(token);
    if (bytes.empty() || bytes.size() > kLongestToken) continue;
    if (tokenizer.is_special(token) && std::ranges::count(markers, token) == 0) continue;
    texts_[token] = bytes;
    if (const size_t comma = bytes.rfind(','); comma != std::string_view::npos) {
      with_comma_.push_back(token);
      if (bytes.find('"') < comma) with_comma_after_quote_.push_back(token);
      if (bytes.find('[') < comma) with_comma_after_bracket_.push_back(token);
    }
    if (bytes.find_first_of("]}") != std::string_view::npos) with_closing_bracket_.push_back(token);
    const int length = plain_length(bytes);
    (length > 0 ? plain : others).push_back(token);
    for (int room = length; length > 0 && room <= kLongestPlainToken; ++room) {
      allow_token(plain_up_to_[room], token);
    }
  }
  plain_ = make_trie(std::move(plain));
  others_ = make_trie(std::move(others));
}

TokenIndex::Trie TokenIndex::make_trie(std::vector<TokenId> tokens) const {
  std::ranges::sort(tokens, {}, [&](TokenId token) { return texts_[token]; });
  Trie trie;
  std::vector<size_t> path;
  const auto leave_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie[path.back()].skip = trie.size();
  };
  std::string_view previous;
  for (const TokenId token : tokens) {
    const std::string_view bytes = texts_[token];
    const size_t shared = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    leave_to(std::min(shared, bytes.size() - 1));
    while (path.size() < bytes.size()) {
      const auto depth = static_cast<uint16_t>(path.size());
      path.push_back(trie.size());
      trie.push_back({-1, 0, depth, static_cast<uint8_t>(bytes[depth])});
    }
    trie.back().token = token;
    previous = bytes;
  }
  leave_to(0);
  return trie;
}

void TokenIndex::fill_mask(Automaton& automaton, State state, std::span<uint32_t> mask) const {
  const std::optional<int> room = plain_room(automaton, state);
  std::ranges::copy(plain_up_to_[room.value_or(0)], mask.begin());
  if (!room) walk(plain_, automaton, state, mask);
  walk(others_, automaton, state, mask);
}

void TokenIndex::walk(const Trie& trie, Automaton& automaton, State state,
                      std::span<uint32_t> mask) {
  std::array<State, kLongestToken + 1> states;
  states[0] = state;
  visit(trie, [&](size_t depth, uint8_t byte, TokenId token) {
    const State next = automaton.next(states[depth], byte);
    if (next == kNoMatch) return false;
    states[depth + 1] = next;
    if (token >= 0) allow_token(mask, token);
    return true;
  });
}

std::optional<TokenId> TokenIndex::longest_prefix(std::string_view bytes) const {
  if (bytes.empty()) return std::nullopt;
  std::optional<TokenId> longest;
  visit([&](size_t depth, uint8_t byte, TokenId token) {
    if (byte != static_cast<uint8_t>(bytes[depth])) return false;
    if (token >= 0 && (!longest || texts_[*longest].size() <= depth)) longest = token;
    return depth + 1 < bytes.size();
  });
  return longest;
}

}  // namespace tokenmill::grammar
