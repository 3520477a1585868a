#include "text/grammar/schema/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "text/grammar/regex.h"

namespace tokenmill::grammar {
namespace {

constexpr int kLargestDivisor = 1024;
/// Decimals with up to so many digits are different doubles.
constexpr int kExactDigits = 15;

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

Decimal decimal_of_json(const Json& number) {
  return number.is_number_float() ? decimal_of(number.get<double>() + 0.0)
                                  : decimal_of(std::string_view(dump_json(number)));
}

/// Empty unless it is positive, and its digits without the zeros at their ends are few enough.
std::optional<NumberDemands::Divisor> divisor_of(const Json& number) {
  const Decimal decimal = decimal_of_json(number);
  std::string digits = decimal.whole + decimal.fraction;
  int power = -static_cast<int>(decimal.fraction.size());
  for (; digits.ends_with('0'); ++power) digits.pop_back();
  int value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (decimal.negative || value < 1 || value > kLargestDivisor) return std::nullopt;
  return NumberDemands::Divisor{value, power};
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

/// Divides a number without an exponent, as far as it has been read.
struct Division {
  int remainder = 0;
  int zeros = 0;    ///< At the end, and left out of the remainder, as far as the divisor has some.
  int places = -1;  ///< After the point, as far as the divisor has some.

  auto operator<=>(const Division&) const = default;

  static Division start(NumberDemands::Divisor divisor) {
    return {.zeros = std::max(divisor.power, 0)};
  }

  int shifted(int by, NumberDemands::Divisor divisor) const {
    int left = remainder;
    for (; by > 0 && left != 0; --by) left = 10 * left % divisor.digits;
    return left;
  }

  /// Empty if it can no longer become a multiple.
  std::optional<Division> after(char symbol, NumberDemands::Divisor divisor) const {
    if (symbol == '-') return *this;
    if (symbol == '.') return Division{remainder, zeros, 0};
    if (places >= std::max(-divisor.power, 0))
      return symbol == '0' ? std::optional(*this) : std::nullopt;
    const int next_places = places < 0 ? places : places + 1;
    if (symbol != '0')
      return Division{(shifted(zeros + 1, divisor) + symbol - '0') % divisor.digits, 0,
                      next_places};
    if (zeros < divisor.power) return Division{remainder, zeros + 1, next_places};
    return Division{shifted(1, divisor), zeros, next_places};
  }

  bool is_whole(NumberDemands::Divisor divisor) const {
    return zeros >= divisor.power && shifted(-divisor.power - std::max(places, 0), divisor) == 0;
  }
};

Dfa multiples_of(NumberDemands::Divisor divisor, Budget& budget) {
  const auto describe = [&](const Division& so_far, Dfa::State& state, const auto& number) {
    state.accepts = so_far.is_whole(divisor);
    budget.spend(std::abs(divisor.power));
    for (const char symbol : std::string_view("-.0123456789")) {
      const auto code = static_cast<char32_t>(symbol);
      if (const auto next = so_far.after(symbol, divisor))
        state.edges.push_back({{code, code}, number(*next)});
    }
  };
  return Dfa::explore(Division::start(divisor), budget, describe);
}

bool is_multiple(const Decimal& number, NumberDemands::Divisor divisor) {
  std::optional<Division> division = Division::start(divisor);
  for (const char symbol : number.whole + "." + number.fraction) {
    if (division) division = division->after(symbol, divisor);
  }
  return division && division->is_whole(divisor);
}

/// For the numbers without an exponent that the type and the constants of `demands` allow.
std::string pattern_of_numbers(SchemaDocument& document, const Demands& demands) {
  const std::optional<JsonList> values = document.values(demands);
  if (!values) return (document.types(demands) & kFraction) != 0 ? ".*" : R"([^.]*(\.0*)?)";
  std::string pattern = "[]";
  for (const Json* value : *values) {
    if (!value->is_number()) continue;
    const auto [negative, whole, fraction] = decimal_of_json(*value);
    pattern += fmt::format(R"(|{}{}(\.{}0*){})", negative ? "-" : "", whole, fraction,
                           fraction.empty() ? "?" : "");
    document.budget().spend(8 + whole.size() + fraction.size());
  }
  return pattern;
}

long double exact_value(const Json& number) {
  if (number.is_number_unsigned()) return number.get<uint64_t>();
  if (number.is_number_integer()) return number.get<int64_t>();
  return number.get<double>();
}

}  // namespace

NumberDemands::NumberDemands(SchemaDocument& document, const Demands& demands)
    : in_set_(demands.in_set) {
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
  for (const Json* number : document.keywords(demands, "multipleOf", kNumber)) {
    if (const std::optional<Divisor> divisor = divisor_of(*number)) {
      divisors_.push_back(*divisor);
    } else {
      document.give_up(
          "multipleOf",
          fmt::format("is enforced only for 1 to {} times a power of ten", kLargestDivisor));
    }
  }
  if (demands.is_negated()) pattern_ = pattern_of_numbers(document, demands);
  for (const Demands* negated : demands.none_of) {
    if ((document.types(*negated) & kNumber) != 0) excluded_.emplace_back(document, *negated);
  }
}

std::string NumberDemands::key() const {
  std::string key = in_set_ ? "in set" : "";
  for (const auto& [value, side, exclusive] : bounds_)
    key += fmt::format(" {} {} {}", dump_json(*value), side, exclusive);
  for (const auto [digits, power] : divisors_) key += fmt::format(" {}e{}", digits, power);
  return key;
}

void NumberDemands::keep_only_bounds() {
  divisors_.clear();
  excluded_.clear();
}

bool NumberDemands::admits(const Json& number) const {
  const long double value = exact_value(number);
  const auto within = [&](const Bound& bound) {
    const long double margin = (value - exact_value(*bound.value)) * bound.side;
    return margin > 0 || (margin == 0 && !bound.exclusive);
  };
  return std::ranges::all_of(bounds_, within) && std::ranges::all_of(divisors_, [&](Divisor each) {
           return is_multiple(decimal_of_json(number), each);
         });
}

Dfa NumberDemands::spellings(bool fractions, Budget& budget) const {
  const auto regex = [&](std::string_view pattern) {
    return compile_regex(pattern, Match::whole, budget);
  };
  int places = fractions ? 20 : 0;
  int zeros = 0;
  for (const Divisor& divisor : divisors_) {
    places = std::clamp(-divisor.power, 0, places);
    zeros = std::clamp(divisor.power, zeros, 7);
  }
  const int whole = divisors_.empty() ? 19 : std::clamp(kExactDigits - places, 1, 12 + zeros);
  if (places == 0) return regex(fmt::format(R"(0|-?[1-9]\d{{0,{}}})", whole - 1));
  const std::string plain =
      fmt::format(R"(-?(0|[1-9]\d{{0,{}}})(\.\d{{1,{}}})?)", whole - 1, places);
  // Numbers that must differ from others must do so as doubles too.
  const bool must_differ = in_set_ || !excluded_.empty();
  if (!must_differ && bounds_.empty() && divisors_.empty())
    return regex(plain + R"(([eE][+-]?\d{1,2})?)");
  const Dfa dfa = subtract(regex(plain), regex(R"(-0(\.0*)?)"), budget);
  return must_differ
             ? intersect(dfa, regex(fmt::format(R"(-?[\d.]{{1,{}}})", kExactDigits + 1)), budget)
             : dfa;
}

Dfa NumberDemands::narrow(Dfa numbers, bool may_be_rounded, Budget& budget) const {
  for (const auto& [value, side, exclusive] : bounds_) {
    numbers = intersect(numbers, numbers_beyond(decimal_of_json(*value), side, exclusive, budget),
                        budget);
    if (!may_be_rounded || !exclusive) continue;
    // 0.99999999999999999999 is under 1, but not once it is read.
    const double nearest =
        std::nextafter(value->get<double>(), side * std::numeric_limits<double>::max());
    numbers = intersect(numbers, numbers_beyond(decimal_of(nearest), side, false, budget), budget);
  }
  for (const Divisor& divisor : divisors_)
    numbers = intersect(numbers, multiples_of(divisor, budget), budget);
  return numbers;
}

Dfa NumberDemands::texts(bool fractions, Budget& budget) const {
  const bool may_be_rounded = fractions && divisors_.empty() && !in_set_ && excluded_.empty();
  Dfa dfa = narrow(spellings(fractions, budget), may_be_rounded, budget);
  for (const NumberDemands& other : excluded_) {
    dfa = subtract(dfa,
                   other.narrow(compile_regex(other.pattern_, Match::whole, budget), false, budget),
                   budget);
  }
  return dfa;
}

int64_t NumberDemands::count(bool fractions, int64_t enough, Budget& budget) const {
  const Dfa padded = compile_regex(R"(.*\..*0)", Match::whole, budget);
  return subtract(texts(fractions, budget), padded, budget).count(enough, budget);
}

}  // namespace tokenmill::grammar
