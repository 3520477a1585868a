#include "text/grammar/schema/strings.h"

#include <algorithm>

#include "text/grammar/schema/formats.h"
#include "text/utf8.h"

namespace tokenmill::grammar {

Dfa strings_among(const JsonList& values, Budget& budget) {
  std::vector<std::string> words;
  for (const Json* value : values) {
    if (value->is_string()) words.push_back(value->get<std::string>());
  }
  return Dfa::of_words(words, budget);
}

StringDemands::StringDemands(SchemaDocument& document, const Demands& demands)
    : length_(document.count(demands, "minLength", "maxLength")) {
  const auto add = [&](const std::string& text, std::string_view keyword) {
    const Dfa* pattern = document.pattern(text, keyword);
    if (pattern != nullptr && std::ranges::count(patterns_, pattern) == 0)
      patterns_.push_back(pattern);
  };
  for (const Json* pattern : document.keywords(demands, "pattern", kString)) {
    add(pattern->get_ref<const std::string&>(), "pattern");
  }
  for (const Json* name : document.keywords(demands, "format", kString)) {
    const StringFormat* format = find_string_format(name->get_ref<const std::string&>());
    if (format == nullptr) continue;
    add("(?s)^(" + (demands.is_negated() ? format->possible : format->common) + ")$", "format");
    has_format_ = true;
  }
  if (demands.is_negated()) values_ = document.values(demands);
  for (const Demands* negated : demands.none_of) {
    if ((document.types(*negated) & kString) != 0) excluded_.emplace_back(document, *negated);
  }
}

bool StringDemands::admits(std::string_view text) const {
  return length_.contains(std::ssize(text) - std::ranges::count_if(text, is_utf8_continuation)) &&
         std::ranges::all_of(patterns_, [&](const Dfa* pattern) { return pattern->matches(text); });
}

std::string StringDemands::key() const {
  std::string key = fmt::format("{} {}", length_.least, length_.most);
  for (const Dfa* pattern : patterns_) key += fmt::format(" {}", static_cast<const void*>(pattern));
  return key;
}

Dfa StringDemands::all_texts(Budget& budget) const {
  if (values_) {
    JsonList admitted = *values_;
    std::erase_if(admitted, [&](const Json* value) {
      if (!value->is_string()) return true;
      const auto& text = value->get_ref<const std::string&>();
      budget.spend(text.size() * (1 + patterns_.size()));
      return !admits(text);
    });
    return strings_among(admitted, budget);
  }
  // Counting is dear, so a length is used only where it is short, or all that there is.
  constexpr int64_t kLongestCounted = 1024;
  const int64_t longest = patterns_.empty() ? kLongestCounted : 64;
  const int64_t most = length_.most > longest ? Count::kUnlimited : length_.most;
  Dfa dfa = Dfa::of_length(static_cast<int>(std::min(length_.least, longest)),
                           static_cast<int>(most), budget);
  for (const Dfa* pattern : patterns_) dfa = intersect(*pattern, dfa, budget);
  return dfa;
}

Dfa StringDemands::shape(Budget& budget) const {
  Dfa dfa = Dfa::of_length(0, -1, budget);
  for (const Dfa* pattern : patterns_) dfa = intersect(*pattern, dfa, budget);
  for (const StringDemands& other : excluded_) {
    const bool lengths_meet =
        length_.contains(other.length_.least) || other.length_.contains(length_.least);
    if (lengths_meet) dfa = subtract(dfa, other.all_texts(budget), budget);
  }
  return dfa;
}

Count StringDemands::counted_length() const {
  const int64_t longest = std::max<int64_t>(length_.least, has_format_ ? 256 : 1024);
  return {length_.least, std::min(length_.most, longest)};
}

Dfa StringDemands::texts(Budget& budget) const {
  const auto [least, most] = counted_length();
  return intersect(shape(budget),
                   Dfa::of_length(static_cast<int>(least), static_cast<int>(most), budget), budget);
}

}  // namespace tokenmill::grammar
