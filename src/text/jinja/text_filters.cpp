#include <array>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace tokenmill::jinja {
namespace {

/// An indentation given as a string or a number of spaces.
Text indentation(const Value& width) {
  return width.is<Text>() ? width.text() : pad({}, width.integer(), Side::kLeft, Text::borrow(" "));
}

Value tojson_filter(const Call& call) {
  JsonStyle style{.ensure_ascii = call.flag(0), .sort_keys = call.flag(3)};
  if (!call.get(1).is<None>()) style.indent = indentation(call[1]);
  style.item_separator = Text::borrow(style.indent ? "," : ", ");
  style.key_separator = Text::borrow(": ");
  if (!call.get(2).is<None>()) {
    const Items separators(call[2]);
    if (separators.size() != 2) fail<UsageError>("tojson needs two separators");
    style.item_separator = separators[0].text();
    style.key_separator = separators[1].text();
  }
  return to_json_text(call.self, style);
}

Value default_filter(const Call& call) {
  const bool missing = call.self.is<Undefined>() || (call.flag(1) && !call.self.truthy());
  return missing ? call.get(0, Text()) : call.self;
}

Value replace_filter(const Call& call) {
  const int64_t limit = call.get(2).is<None>() ? -1 : call[2].integer();
  return replace(to_text(call.self).as_markup(false), to_text(call[0]), to_text(call[1]), limit);
}

Value format_filter(const Call& call) {
  const Arguments& arguments = call.arguments;
  if (arguments.keywords.size() == 0) {
    return format_percent(to_text(call.self), make_list(arguments.positional, List::Kind::kTuple));
  }
  if (!arguments.positional.empty()) fail<UsageError>("format takes names or positions, not both");
  return format_percent(to_text(call.self), &arguments.keywords);
}

Value indent_filter(const Call& call) {
  const Text indent = indentation(call.get(0, 4));
  const Text& text = call.self.text();
  const auto lines = items_of(split_lines(text + Text::borrow("\n"), true));
  TextBuilder& out = TextBuilder::create();
  for (size_t i = 0; i < lines.size(); ++i) {
    const Text line = split_lines(lines[i].text(), false).data[0].text();
    if (i == 0 ? call.flag(1) : call.flag(2) || !line.empty()) out << indent;
    out << line;
    if (i + 1 < lines.size()) out << Text::borrow("\n", lines[i].text().origin_at(line.size()));
  }
  return out.text().as_markup(text.is_markup());
}

Value title_filter(const Call& call) {
  return capitalize_words(to_text(call.self), unicode::Case::kUpper, [](char32_t code) {
    return unicode::is_space(code) || std::u32string_view(U"-({[<").find(code) != kNotFound;
  });
}

Value truncate_filter(const Call& call) {
  const Text text = to_text(call.self);
  const Text end = call.get(2, Text::borrow("...")).text();
  const int64_t length = call.get(0, 255).integer();
  const int64_t leeway = call.get(3).is<None>() ? 5 : call[3].integer();
  if (std::cmp_less(length, end.length()) || leeway < 0)
    fail<UsageError>("cannot truncate that far");
  if (static_cast<int64_t>(text.length()) - length <= leeway) return text;
  Text kept = text.slice(0, text.offset_of(length - end.length()));
  if (!call.flag(1)) kept = kept.slice(0, std::min(kept.view().rfind(' '), kept.size()));
  return kept + end;
}

Value wordcount_filter(const Call& call) {
  int64_t count = 0;
  bool in_word = false;
  for_each_character(to_text(call.self), [&](char32_t code, size_t, size_t) {
    if (!std::exchange(in_word, unicode::is_word(code)) && in_word) ++count;
  });
  return count;
}

Text url_quoted(const Value& value, bool in_query) {
  return substituted(to_text(value), [&](char32_t code, size_t) {
    const std::u32string_view kept = in_query ? U"_.-~" : U"_.-~/";
    std::string escape;
    if ((code < 0x80 && unicode::is_alnum(code)) || kept.find(code) != kNotFound) return escape;
    if (in_query && code == ' ') return std::string("+");
    for (const char byte : to_utf8(code))
      escape += fmt::format("%{:02X}", static_cast<uint8_t>(byte));
    return escape;
  });
}

Value urlencode_filter(const Call& call) {
  const auto* dict = call.self.object<const Dict>();
  if (dict == nullptr && !call.self.is<List>()) return url_quoted(call.self, false);
  Values fields;
  for (const Value& pair : items_of(dict == nullptr ? call.self : dict->view(List::Kind::kItems))) {
    fields.push_back(url_quoted(get_item(pair, 0), true) + Text::borrow("=") +
                     url_quoted(get_item(pair, 1), true));
  }
  return join(Text::borrow("&"), fields.span());
}

Value center_filter(const Call& call) {
  return pad(to_text(call.self), call.get(0, 80).integer(), Side::kBoth, Text::borrow(" "));
}

Value escape_filter(const Call& call) {
  return escape_html(to_text(call.self));
}

template <unicode::Case kCase>
Value case_filter(const Call& call) {
  return change_case(to_text(call.self), kCase);
}

constexpr auto kTextFilters = std::to_array<Builtin>({
    {"tojson", "ensure_ascii indent separators sort_keys", tojson_filter},
    {"default", "default_value boolean", default_filter},
    {"d", "default_value boolean", default_filter},
    {"string", "", [](const Call& c) -> Value { return to_text(c.self); }},
    {"trim", "chars",
     [](const Call& c) -> Value { return strip(to_text(c.self), Side::kBoth, c.get(0)); }},
    {"replace", "old new count", replace_filter},
    {"format", "*", format_filter},
    {"indent", "width first blank", indent_filter},
    {"lower", "", case_filter<unicode::Case::kLower>},
    {"upper", "", case_filter<unicode::Case::kUpper>},
    {"capitalize", "", [](const Call& c) -> Value { return capitalize(to_text(c.self)); }},
    {"title", "", title_filter},
    {"center", "width", center_filter},
    {"truncate", "length killwords end leeway", truncate_filter},
    {"wordcount", "", wordcount_filter},
    {"urlencode", "", urlencode_filter},
    {"safe", "", [](const Call& c) -> Value { return to_text(c.self).as_markup(); }},
    {"escape", "", escape_filter},
    {"e", "", escape_filter},
    {"forceescape", "",
     [](const Call& c) -> Value { return escape_html(to_text(c.self).as_markup(false)); }},
    {"attr", "name", [](const Call& c) { return get_own_attribute(c.self, c[0].text()); }},
});

}  // namespace

std::span<const Builtin> text_filters() {
  return kTextFilters;
}

}  // namespace tokenmill::jinja
