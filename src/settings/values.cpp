#include "settings/values.h"

#include <charconv>
#include <cmath>
#include <limits>
#include <optional>
#include <string>

#include "base/error.h"
#include "settings/names.h"

namespace tokenmill {
namespace {

[[noreturn]] void fail_expecting(std::string_view expected, std::string_view text) {
  // Only the first word: a slip of indentation can fold the next line, with a secret, into a value.
  const size_t end = text.find_first_of(":=\n");
  fail<UsageError>("expected {}, not '{:.40}{}'", expected, text.substr(0, end),
                   end == std::string_view::npos ? "" : "...");
}

/// Removes a number from the front of `text`.
template <typename Number>
std::optional<Number> take_number(std::string_view& text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || !std::isfinite(static_cast<double>(value))) return std::nullopt;
  text.remove_prefix(end - text.data());
  return value;
}

std::optional<double> unit_factor(std::string_view unit, bool bytes) {
  if (unit.empty() || (bytes && lowercase(unit) == "b")) return 1;
  const std::string lower = lowercase(unit);
  const size_t prefix = std::string_view("kmgt").find(lower[0]);
  if (prefix == std::string_view::npos) return std::nullopt;
  const auto power = static_cast<double>(prefix + 1);
  const std::string_view tail = std::string_view(lower).substr(1);
  if (tail.empty()) return std::pow(unit[0] == lower[0] ? 1000 : 1024, power);
  if (bytes && tail == "b") return std::pow(1000, power);
  if (bytes && (tail == "i" || tail == "ib")) return std::pow(1024, power);
  return std::nullopt;
}

double parse_with_unit(std::string_view text, bool bytes, double most, std::string_view expected) {
  std::string_view rest = trimmed(text);
  const auto number = take_number<double>(rest);
  const auto factor = unit_factor(trimmed(rest), bytes);
  if (!number || !factor) fail_expecting(expected, text);
  const double value = *number * *factor;
  if (value < 1 || value > most || (*factor == 1 && value != std::floor(value))) {
    fail_expecting(expected, text);
  }
  return std::round(value);
}

}  // namespace

bool parse_switch(std::string_view text) {
  const std::string word = lowercase(trimmed(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  fail_expecting("true or false", text);
}

template <typename Number>
Number parse_number(std::string_view text) {
  using Integer = std::conditional_t<std::is_signed_v<Number>, int64_t, uint64_t>;
  constexpr std::string_view kInteger =
      std::is_signed_v<Number> ? "a whole number" : "a whole number that is not negative";
  std::string_view rest = trimmed(text);
  const auto wide =
      take_number<std::conditional_t<std::is_integral_v<Number>, Integer, double>>(rest);
  if (!wide || !rest.empty())
    fail_expecting(std::is_integral_v<Number> ? kInteger : "a number", text);
  if (*wide < std::numeric_limits<Number>::lowest() || *wide > std::numeric_limits<Number>::max()) {
    fail<UsageError>("{} is out of range", *wide);
  }
  return static_cast<Number>(*wide);
}

template int parse_number(std::string_view text);
template int64_t parse_number(std::string_view text);
template uint64_t parse_number(std::string_view text);
template float parse_number(std::string_view text);
template double parse_number(std::string_view text);

size_t parse_byte_size(std::string_view text) {
  return static_cast<size_t>(parse_with_unit(text, true, 0x1p53, "a size such as 512MiB or 4G"));
}

int parse_token_count(std::string_view text) {
  return static_cast<int>(parse_with_unit(text, false, std::numeric_limits<int>::max(),
                                          "a token count such as 4096 or 32K"));
}

}  // namespace tokenmill
