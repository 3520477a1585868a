#include <array>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/strings.h"

namespace tokenmill::jinja {
namespace {

/// For methods that Markup overrides to escape their arguments.
const Text& unmarked_self(const Call& call) {
  if (call.self.text().is_markup()) {
    fail<UsageError>("this method of a string marked safe is not supported");
  }
  return call.self.text();
}

/// The part of the string between the optional `start` and `end` arguments.
Text searched_part(const Call& call) {
  if (call.get(1).is<None>() && call.get(2).is<None>()) return call.self.text();
  return get_slice(call.self, call.get(1), call.get(2), None{}).text();
}

template <Side kSide>
bool has_affix(const Text& text, const Text& affix) {
  Arena::spend_scan(affix.size());
  return kSide == Side::kLeft ? text.view().starts_with(affix.view())
                              : text.view().ends_with(affix.view());
}

template <Side kSide>
Value affix_method(const Call& call) {
  const Text text = searched_part(call);
  const List* choices = call[0].sequence();
  if (choices == nullptr || choices->kind != List::Kind::kTuple) {
    return has_affix<kSide>(text, call[0].text());
  }
  return std::any_of(choices->data, choices->data + choices->size,
                     [&](const Value& affix) { return has_affix<kSide>(text, affix.text()); });
}

template <Side kSide>
Value remove_affix_method(const Call& call) {
  const Text& text = call.self.text();
  const size_t size = has_affix<kSide>(text, call[0].text()) ? call[0].text().size() : 0;
  return kSide == Side::kLeft ? text.slice(size) : text.slice(0, text.size() - size);
}

template <Side kSide>
Value find_method_of_string(const Call& call) {
  const Text part = searched_part(call);
  const size_t offset = find_from(kSide, part, call[0].text());
  if (offset == kNotFound) return -1;
  const Text& whole = call.self.text();
  return whole.slice(0, part.view().data() - whole.view().data() + offset).length();
}

template <Side kSide>
Value index_method(const Call& call) {
  const Value index = find_method_of_string<kSide>(call);
  if (index.integer() < 0) fail<UsageError>("the substring was not found");
  return index;
}

Value count_method(const Call& call) {
  const Text part = searched_part(call);
  const Text& needle = call[0].text();
  if (needle.empty()) return part.length() + 1;
  size_t count = 0;
  for (size_t at = find(part, needle); at != kNotFound;
       at = find(part, needle, at + needle.size())) {
    ++count;
  }
  return count;
}

template <Side kSide>
Value partition_method(const Call& call) {
  const Text& text = call.self.text();
  if (call[0].text().empty()) fail<UsageError>("cannot partition at an empty separator");
  const size_t at = find_from(kSide, text, call[0].text());
  if (at == kNotFound) {
    return kSide == Side::kLeft ? make_tuple({text, Text(), Text()})
                                : make_tuple({Text(), Text(), text});
  }
  const size_t end = at + call[0].text().size();
  return make_tuple({text.slice(0, at), text.slice(at, end), text.slice(end)});
}

template <Side kSide>
Value strip_method(const Call& call) {
  return strip(call.self.text(), kSide, call.get(0));
}

template <Side kSide>
Value split_method(const Call& call) {
  return split(call.self.text(), call.get(0), call.get(1, -1).integer(), kSide);
}

template <Side kSide>
Value pad_method(const Call& call) {
  return pad(call.self.text(), call[0].integer(), kSide, call.get(1, Text::borrow(" ")).text());
}

Value zfill_method(const Call& call) {
  const Text& text = call.self.text();
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  const int64_t width = std::max<int64_t>(call[0].integer(), 0) - sign;
  return text.slice(0, sign) + pad(text.slice(sign), width, Side::kLeft, Text::borrow("0"));
}

Value expandtabs_method(const Call& call) {
  const Text& text = call.self.text();
  const int64_t stop = call.get(0, 8).integer();
  TextBuilder& out = TextBuilder::create();
  int64_t column = 0;
  for_each_character(text, [&](char32_t code, size_t offset, size_t size) {
    if (code != '\t') {
      out << text.slice(offset, offset + size);
      column = code == '\n' || code == '\r' ? 0 : column + 1;
    } else if (stop > 0) {
      out.repeat(Text::borrow(" ", text.origin_at(offset)), stop - column % stop);
      column = 0;
    }
  });
  return out.text();
}

template <unicode::Case kCase>
Value case_method(const Call& call) {
  return change_case(call.self.text(), kCase);
}

Text title_cased(const Text& text) {
  return capitalize_words(text, unicode::Case::kTitle,
                          [](char32_t code) { return !unicode::is_cased(code); });
}

Value swapcase_method(const Call& call) {
  return substituted(call.self.text(), [](char32_t code, size_t) {
    Arena::spend(2);
    return unicode::convert(
        code, unicode::is_upper(code) ? unicode::Case::kLower : unicode::Case::kUpper);
  });
}

Value istitle_method(const Call& call) {
  const Text& text = call.self.text();
  return has_only_case(text, unicode::is_cased) && title_cased(text).view() == text.view();
}

template <bool (*kTest)(char32_t), bool kIfEmpty = false>
Value all_characters_method(const Call& call) {
  bool all = kIfEmpty || !call.self.text().empty();
  for_each_character(call.self.text(),
                     [&](char32_t code, size_t, size_t) { all = all && kTest(code); });
  return all;
}

bool is_ascii_code(char32_t code) {
  return code < 0x80;
}

Value isidentifier_method(const Call& call) {
  return all_characters_method<unicode::is_word>(call).truthy() &&
         !unicode::is_numeric(unicode::at(call.self.text().view(), 0).code);
}

Value replace_method(const Call& call) {
  return replace(unmarked_self(call), call[0].text(), call[1].text(), call.get(2, -1).integer());
}

Value format_map_method(const Call& call) {
  return format_braces(call.self.text(), {.keywords = call[0].dict()});
}

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"startswith", "prefix start end", affix_method<Side::kLeft>},
    {"endswith", "suffix start end", affix_method<Side::kRight>},
    {"split", "sep maxsplit", split_method<Side::kLeft>},
    {"rsplit", "sep maxsplit", split_method<Side::kRight>},
    {"splitlines", "keepends",
     [](const Call& c) -> Value { return split_lines(c.self.text(), c.flag(0)); }},
    {"partition", "sep", partition_method<Side::kLeft>},
    {"rpartition", "sep", partition_method<Side::kRight>},
    {"strip", "chars", strip_method<Side::kBoth>},
    {"lstrip", "chars", strip_method<Side::kLeft>},
    {"rstrip", "chars", strip_method<Side::kRight>},
    {"removeprefix", "prefix", remove_affix_method<Side::kLeft>},
    {"removesuffix", "suffix", remove_affix_method<Side::kRight>},
    {"replace", "old new count", replace_method},
    {"join", "iterable",
     [](const Call& c) -> Value { return join(unmarked_self(c), items_of(c[0])); }},
    {"format", "*",
     [](const Call& c) -> Value { return format_braces(c.self.text(), c.arguments); }},
    {"format_map", "mapping", format_map_method},
    {"find", "sub start end", find_method_of_string<Side::kLeft>},
    {"rfind", "sub start end", find_method_of_string<Side::kRight>},
    {"index", "sub start end", index_method<Side::kLeft>},
    {"rindex", "sub start end", index_method<Side::kRight>},
    {"count", "sub start end", count_method},
    {"lower", "", case_method<unicode::Case::kLower>},
    {"upper", "", case_method<unicode::Case::kUpper>},
    {"casefold", "", case_method<unicode::Case::kFolded>},
    {"capitalize", "", [](const Call& c) -> Value { return capitalize(c.self.text()); }},
    {"title", "", [](const Call& c) -> Value { return title_cased(c.self.text()); }},
    {"swapcase", "", swapcase_method},
    {"center", "width fillchar", pad_method<Side::kBoth>},
    {"ljust", "width fillchar", pad_method<Side::kRight>},
    {"rjust", "width fillchar", pad_method<Side::kLeft>},
    {"zfill", "width", zfill_method},
    {"expandtabs", "tabsize", expandtabs_method},
    {"isalpha", "", all_characters_method<unicode::is_alpha>},
    {"isalnum", "", all_characters_method<unicode::is_alnum>},
    {"isdecimal", "", all_characters_method<unicode::is_decimal>},
    {"isdigit", "", all_characters_method<unicode::is_digit>},
    {"isnumeric", "", all_characters_method<unicode::is_numeric>},
    {"isspace", "", all_characters_method<unicode::is_space>},
    {"isascii", "", all_characters_method<is_ascii_code, true>},
    {"isprintable", "", all_characters_method<unicode::is_printable, true>},
    {"isidentifier", "", isidentifier_method},
    {"islower", "",
     [](const Call& c) -> Value { return has_only_case(c.self.text(), unicode::is_lower); }},
    {"isupper", "",
     [](const Call& c) -> Value { return has_only_case(c.self.text(), unicode::is_upper); }},
    {"istitle", "", istitle_method},
});

}  // namespace

std::span<const Builtin> string_methods() {
  return kStringMethods;
}

}  // namespace tokenmill::jinja
