#include "text/grammar/scanner.h"

#include <cctype>
#include <charconv>

#include "text/utf8.h"

namespace tokenmill::grammar {
namespace {

/// ECMAScript's classes, which JSON Schema prescribes. Empty for another letter.
CharSet named_class(char32_t letter) {
  switch (letter) {
    case 'd':
      return {{'0', '9'}};
    case 'w':
      return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    case 's':
      return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
              {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
              {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    case 'D':
    case 'W':
    case 'S':
      return ~named_class(letter - 'A' + 'a');
    default:
      return {};
  }
}

std::optional<char32_t> only_member(const CharSet& set) {
  if (set.ranges().size() != 1 || set.ranges()[0].first != set.ranges()[0].last) return {};
  return set.ranges()[0].first;
}

}  // namespace

void Scanner::refuse(std::string_view complaint) const {
  fail<UsageError>("{} {}, at byte {}", what_, complaint, size_ - rest.size());
}

bool Scanner::take(std::string_view expected) {
  if (!rest.starts_with(expected)) return false;
  rest.remove_prefix(expected.size());
  return true;
}

char32_t Scanner::take_character() {
  if (rest.empty()) refuse("ends too soon");
  budget_.spend(8);
  return take_char(rest).code;
}

char32_t Scanner::take_hex(size_t digits) {
  const std::string_view text = rest.substr(0, digits);
  uint32_t code = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), code, 16);
  if (error != std::errc() || static_cast<size_t>(end - text.data()) != digits ||
      code > kLastCharacter) {
    refuse("has a bad character code");
  }
  rest.remove_prefix(digits);
  return code;
}

char32_t Scanner::take_code_unit() {
  if (take("{")) {
    const char32_t code = take_hex(rest.find('}'));
    take("}");
    return code;
  }
  const char32_t code = take_hex(4);
  if (code < 0xD800 || code > 0xDFFF) return code;
  const char32_t low = code < 0xDC00 && take("\\u") ? take_hex(4) : 0;
  if (low < 0xDC00 || low > 0xDFFF) refuse("has half a surrogate pair");
  return 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
}

CharSet Scanner::take_category() {
  const size_t end = take("{") ? rest.find('}') : std::string_view::npos;
  std::optional<CharSet> found;
  if (end != std::string_view::npos) found = CharSet::category(rest.substr(0, end));
  if (!found) refuse("has a \\p that names no general category, such as \\p{L}");
  budget_.spend(4 * found->ranges().size());
  rest.remove_prefix(end + 1);
  return *found;
}

CharSet Scanner::in_wanted_cases(const CharSet& set, bool widely) {
  if (!ignores_case) return set;
  constexpr size_t kStepsForAllCases = 1000;
  const bool few = set.empty() || set.ranges().back().last < 0x80 || only_member(set);
  budget_.spend(few ? 16 : kStepsForAllCases);
  return set.in_any_case(widely);
}

CharSet Scanner::take_set() {
  return in_wanted_cases(take_exact_set(), false);
}

CharSet Scanner::take_exact_set() {
  if (!take("\\")) return CharSet::of(take_character());
  const char32_t letter = take_character();
  if (CharSet named = named_class(letter); !named.empty()) return named;
  if (const size_t control = std::u32string_view(U"nrtfv").find(letter);
      control != std::string_view::npos) {
    return CharSet::of(U"\n\r\t\f\v"[control]);
  }
  if (letter == '0') {
    if (!rest.empty() && rest[0] >= '0' && rest[0] <= '9') refuse("has an octal escape");
    return CharSet::of(0);
  }
  if (letter == 'x' || letter == 'U') return CharSet::of(take_hex(letter == 'x' ? 2 : 8));
  if (letter == 'u') return CharSet::of(take_code_unit());
  if (letter == 'p') return take_category();
  if (letter == 'P') return ~take_category();
  if (letter < 0x80 && std::isalnum(static_cast<int>(letter)) != 0) {
    refuse(fmt::format("has \\{}, which is not supported", static_cast<char>(letter)));
  }
  return CharSet::of(letter);
}

CharSet Scanner::take_class_member() {
  if (rest.starts_with("[:")) refuse("has a POSIX class, which is not supported");
  return take_exact_set();
}

CharSet Scanner::take_class() {
  const bool negated = take("^");
  std::vector<CharRange> ranges;
  while (!take("]")) {
    const CharSet member = take_class_member();
    ranges.insert(ranges.end(), member.ranges().begin(), member.ranges().end());
    const std::optional<char32_t> first = only_member(member);
    if (!first || rest.starts_with("-]") || !take("-")) continue;
    const std::optional<char32_t> last = only_member(take_class_member());
    if (!last || *last < *first) refuse("has a bad range of characters");
    ranges.push_back({*first, *last});
  }
  const CharSet set = in_wanted_cases(CharSet(std::move(ranges)), negated);
  return negated ? ~set : set;
}

std::optional<int64_t> Scanner::take_number() {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  if (error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) refuse("has a count that is too large");
  rest.remove_prefix(end - rest.data());
  return number;
}

std::optional<Count> Scanner::take_count() {
  if (take("*")) return Count{};
  if (take("+")) return Count{.least = 1};
  if (take("?")) return Count{.most = 1};
  const std::string_view before = rest;
  if (!take("{")) return std::nullopt;
  const std::optional<int64_t> least = take_number();
  const std::optional<int64_t> most = take(", ") || take(",") ? take_number() : least;
  if (!take("}") || (!least && !most)) {
    rest = before;
    return std::nullopt;
  }
  if (least && most && *most < *least) refuse("has counts in the wrong order");
  return Count{least.value_or(0), most.value_or(Count::kUnlimited)};
}

}  // namespace tokenmill::grammar
