#include "text/grammar/schema/strings.h"

#include <algorithm>

#include "text/utf8.h"

namespace tokenmill::grammar {
namespace {

/// Each matches only valid texts, though not every one. An empty pattern allows anything.
const std::map<std::string, std::string>& format_patterns() {
  static const auto kPatterns = [] {
    const std::string date =
        R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
        R"(|(0[13578]|1[02])-31)|([1-9]\d(0[48]|[2468][048]|[13579][26]))"
        R"(|([2468][048]|[13579][26])00)-02-29))";
    const std::string time =
        R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
    const std::string days = fmt::format("({0}D|{0}M({0}D)?|{0}Y({0}M({0}D)?)?)", R"(\d{1,4})");
    const std::string hours = fmt::format("T({0}S|{0}M({0}S)?|{0}H({0}M({0}S)?)?)", R"(\d{1,4})");
    const std::string domain = R"(([a-z\d]+(-[a-z\d]+)*\.)*[a-z]+)";
    const std::string label = R"([a-zA-Z\d]([a-zA-Z\d-]{0,30}[a-zA-Z\d])?)";
    const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
    const std::string hex = R"([\da-fA-F])";
    const std::string group = hex + "{1,4}";
    const std::string in_uri = R"(([\w.~!$&'()*+,;=:@/-]|%[\dA-F]{2}))";
    return std::map<std::string, std::string>{
        {"date", date},
        {"time", time},
        {"date-time", date + "T" + time},
        {"duration", fmt::format(R"(P({0}({1})?|{1}|\d{{1,4}}W))", days, hours)},
        {"email", R"([\w+-]+(\.[\w+-]+)*@[a-z\d]+(-[a-z\d]+)*\.)" + domain},
        {"hostname", fmt::format(R"({0}(\.{0}){{0,5}})", label)},
        {"ipv4", fmt::format(R"({0}(\.{0}){{3}})", octet)},
        {"ipv6", fmt::format("({0}:){{7}}{0}|({0}(:{0}){{0,2}})?::({0}(:{0}){{0,3}})?", group)},
        {"uri",
         fmt::format(R"([a-z]+://{0}(:\d{{1,4}})?(/{1}*)?(\?{1}*)?(#{1}*)?)", domain, in_uri)},
        {"uuid", fmt::format("{0}{{8}}(-{0}{{4}}){{3}}-{0}{{12}}", hex)},
        {"uuid4", fmt::format("{0}{{8}}-{0}{{4}}-4{0}{{3}}-[89abAB]{0}{{3}}-{0}{{12}}", hex)},
        {"binary", ""},
        {"password", ""},
        {"path", ""}};
  }();
  return kPatterns;
}

}  // namespace

StringDemands::StringDemands(SchemaDocument& document, const Demands& demands)
    : length_(document.count(demands, "minLength", "maxLength")) {
  for (const Json* pattern : document.keywords(demands, "pattern", kString)) {
    patterns_.push_back(&document.pattern(pattern->get<std::string>(), "pattern"));
  }
  for (const Json* format : document.keywords(demands, "format", kString)) {
    const auto known = format_patterns().find(format->get<std::string>());
    if (known == format_patterns().end()) {
      refuse_keyword("format", fmt::format("cannot be enforced for {:.60}", dump_json(*format)));
    }
    if (known->second.empty()) continue;
    patterns_.push_back(&document.pattern("^(" + known->second + ")$", "format"));
    has_format_ = true;
  }
}

bool StringDemands::admits(std::string_view text) const {
  const int64_t length = std::ssize(text) - std::ranges::count_if(text, is_utf8_continuation);
  return length >= length_.least && (length_.most == Count::kUnlimited || length <= length_.most) &&
         std::ranges::all_of(patterns_, [&](const Dfa* pattern) { return pattern->matches(text); });
}

Dfa StringDemands::texts(Budget& budget) const {
  const int64_t longest = std::max<int64_t>(length_.least, has_format_ ? 256 : 1024);
  Dfa dfa = Dfa::of_length(static_cast<int>(length_.least),
                           static_cast<int>(std::min(length_.most, longest)), budget);
  for (const Dfa* pattern : patterns_) dfa = intersect(*pattern, dfa, budget);
  return dfa;
}

}  // namespace tokenmill::grammar
