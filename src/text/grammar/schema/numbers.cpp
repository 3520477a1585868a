#include "text/grammar/schema/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "text/grammar/regex.h"

namespace tokenmill::grammar {
namespace {

constexpr int kLargestDivisor = 1000;

struct Decimal {
  bool negative = false;
  std::string whole;
  std::string fraction;  ///< Without trailing zeros.
};

Decimal decimal_of(std::string_view text) {
  const bool minus = text.starts_with('-');
  if (minus) text.remove_prefix(1);
  const size_t point = std::min(text.find('.'), text.size());
  return {minus && text != "0", std::string(text.substr(0, point)),
          std::string(text.substr(std::min(point + 1, text.size())))};
}

Decimal decimal_of(double number) {
  std::array<char, 400> digits{};
  const char* end =
      std::to_chars(digits.data(), digits.data() + digits.size(), number, std::chars_format::fixed)
          .ptr;
  return decimal_of(std::string_view(digits.data(), end - digits.data()));
}

/// How a number without an exponent compares with a bound, as far as it has been read.
struct Comparison {
  bool negative = false;
  bool in_fraction = false;
  size_t digits = 0;  ///< Of the part that is being read, as far as they matter.
  int order = 0;      ///< Of the first digit that differs.

  auto operator<=>(const Comparison&) const = default;

  Comparison after(char symbol, const Decimal& bound) const {
    if (symbol == '-') return {.negative = true};
    if (symbol == '.') return {negative, true, 0, order_of_whole(bound)};
    const std::string& part = in_fraction ? bound.fraction : bound.whole;
    const int difference = symbol - (digits < part.size() ? part[digits] : '0');
    Comparison next = *this;
    if (order == 0) next.order = std::clamp(difference, -1, 1);
    next.digits = std::min(digits + 1, part.size() + (in_fraction ? 0 : 1));
    return next;
  }

  int order_of_whole(const Decimal& bound) const {
    if (digits == bound.whole.size()) return order;
    return digits < bound.whole.size() ? -1 : 1;
  }

  /// The sign of the number less the bound. The number is not a negative zero.
  int result(const Decimal& bound) const {
    if (negative != bound.negative) return negative ? -1 : 1;
    int size = in_fraction ? order : order_of_whole(bound);
    if (size == 0 && (in_fraction ? digits : 0) < bound.fraction.size()) size = -1;
    return negative ? -size : size;
  }
};

Dfa numbers_beyond(const Decimal& bound, int side, bool exclusive, Budget& budget) {
  const auto describe = [&](const Comparison& so_far, Dfa::State& state, const auto& number) {
    const int result = so_far.result(bound);
    state.accepts = result == side || (result == 0 && !exclusive);
    for (const char symbol : std::string_view("-.0123456789")) {
      const auto code = static_cast<char32_t>(symbol);
      state.edges.push_back({{code, code}, number(so_far.after(symbol, bound))});
    }
  };
  return Dfa::explore(Comparison{}, budget, describe);
}

Dfa multiples_of(int divisor, Budget& budget) {
  return Dfa::explore(0, budget, [&](int remainder, Dfa::State& state, const auto& number) {
    state.accepts = remainder == 0;
    state.edges.push_back({{'-', '-'}, number(remainder)});
    for (int digit = 0; digit < 10; ++digit) {
      const char32_t code = '0' + digit;
      state.edges.push_back({{code, code}, number((10 * remainder + digit) % divisor)});
    }
  });
}

long double exact_value(const Json& number) {
  if (number.is_number_unsigned()) return number.get<uint64_t>();
  if (number.is_number_integer()) return number.get<int64_t>();
  return number.get<double>();
}

}  // namespace

NumberDemands::NumberDemands(SchemaDocument& document, const Demands& demands) {
  constexpr Types kNumber = kInteger | kFraction;
  for (const Json* schema : demands.schemas) {
    for (const int side : {1, -1}) {
      const Json* plain = document.keyword(*schema, side > 0 ? "minimum" : "maximum", kNumber);
      const Json* exclusive = document.keyword(
          *schema, side > 0 ? "exclusiveMinimum" : "exclusiveMaximum", kNumber | kBoolean);
      // In draft 4 the second is a flag on the first.
      const bool is_flag = exclusive != nullptr && exclusive->is_boolean();
      if (plain != nullptr) bounds_.push_back({plain, side, is_flag && exclusive->get<bool>()});
      if (exclusive != nullptr && !is_flag) bounds_.push_back({exclusive, side, true});
    }
  }
  for (const Json* divisor : document.keywords(demands, "multipleOf", kNumber)) {
    const auto value = divisor->get<double>();
    if (type_of(*divisor) != kInteger || value < 1 || value > kLargestDivisor) {
      refuse_keyword("multipleOf",
                     fmt::format("is enforced only for integers from 1 to {}", kLargestDivisor));
    }
    divisors_.push_back(static_cast<int>(value));
  }
}

bool NumberDemands::admits(const Json& number) const {
  const long double value = exact_value(number);
  const auto within = [&](const Bound& bound) {
    const long double margin = (value - exact_value(*bound.value)) * bound.side;
    return margin > 0 || (margin == 0 && !bound.exclusive);
  };
  return std::ranges::all_of(bounds_, within) &&
         std::ranges::all_of(divisors_, [&](int each) { return std::fmod(value, each) == 0; });
}

Dfa NumberDemands::texts(bool fractions, Budget& budget) const {
  const auto regex = [&](std::string_view pattern) {
    return compile_regex(pattern, Match::whole, budget);
  };
  fractions = fractions && divisors_.empty();
  if (fractions && !any()) {
    return regex(R"(-?(0|[1-9]\d{0,18})(\.\d{1,20})?([eE][+-]?\d{1,2})?)");
  }
  Dfa dfa = fractions ? subtract(regex(R"(-?(0|[1-9]\d{0,18})(\.\d{1,20})?)"),
                                 regex(R"(-0(\.0*)?)"), budget)
                      : regex(divisors_.empty() ? R"(0|-?[1-9]\d{0,18})" : R"(0|-?[1-9]\d{0,11})");
  for (const auto& [value, side, exclusive] : bounds_) {
    const Decimal bound =
        value->is_number_float() ? decimal_of(value->get<double>()) : decimal_of(dump_json(*value));
    dfa = intersect(dfa, numbers_beyond(bound, side, exclusive, budget), budget);
    if (!fractions || !exclusive) continue;
    // 0.99999999999999999999 is under 1, but not once it is read.
    const double nearest =
        std::nextafter(value->get<double>(), side * std::numeric_limits<double>::max());
    dfa = intersect(dfa, numbers_beyond(decimal_of(nearest), side, false, budget), budget);
  }
  for (const int divisor : divisors_) dfa = intersect(dfa, multiples_of(divisor, budget), budget);
  return dfa;
}

}  // namespace tokenmill::grammar
