#include <array>
#include <charconv>
#include <cmath>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace tokenmill::jinja {
namespace {

/// Drops what Python allows in a number and from_chars does not: white space, '+' and '_'.
std::string plain_number(const Text& text) {
  std::string_view source = strip(text, Side::kBoth).view();
  Arena::spend(source.size());
  if (source.starts_with('+') && !source.starts_with("+-")) source.remove_prefix(1);
  const auto is_digit_at = [&](size_t i) {
    return i < source.size() && std::isxdigit(source[i] & 0xFF) != 0;
  };
  std::string digits;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source[i] != '_' || !is_digit_at(i - 1) || !is_digit_at(i + 1)) digits += source[i];
  }
  return digits;
}

std::optional<double> as_float(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.number();
  if (!value.is<Text>()) return std::nullopt;
  const std::string digits = plain_number(value.text());
  const char* const last = digits.data() + digits.size();
  double number = 0;
  const auto [end, error] = std::from_chars(digits.data(), last, number);
  if (end != last || error == std::errc::invalid_argument) return std::nullopt;
  return error == std::errc() ? number : std::strtod(digits.c_str(), nullptr);
}

std::optional<int64_t> parse_integer(const Text& text, int64_t base) {
  if (base < 2 || base > 36) fail<UsageError>("the base must be from 2 to 36");
  std::string digits = plain_number(text);
  const size_t start = digits.starts_with('-') ? 1 : 0;
  if (digits.size() > start + 2 && digits[start] == '0') {
    const int letter = digits[start + 1] | 0x20;
    if ((base == 2 && letter == 'b') || (base == 8 && letter == 'o') ||
        (base == 16 && letter == 'x')) {
      digits.erase(start, 2);
    }
  }
  const char* const last = digits.data() + digits.size();
  int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), last, number, static_cast<int>(base));
  if (end != last || error != std::errc()) return std::nullopt;
  return number;
}

Value int_filter(const Call& call) {
  if (call.self.is_integral()) return call.self.integer();
  if (call.self.is<LargeInteger>()) return call.self;
  if (const auto* text = call.self.get<Text>()) {
    if (const auto number = parse_integer(*text, call.get(1, 10).integer())) return *number;
  }
  const std::optional<double> number = as_float(call.self);
  return number && std::isfinite(*number) ? truncate_to_integer(*number) : call.get(0, 0);
}

Value float_filter(const Call& call) {
  const std::optional<double> number = as_float(call.self);
  return number ? *number : call.get(0, 0.0);
}

Value round_filter(const Call& call) {
  const int64_t places = std::clamp<int64_t>(call.get(0, 0).integer(), -308, 308);
  const std::string_view method = call.get(1, Text::borrow("common")).text().view();
  const double number = call.self.number();
  const double scale = std::pow(10.0, static_cast<double>(places));
  if (method == "ceil") return (std::ceil(number * scale) + 0.0) / scale;
  if (method == "floor") return (std::floor(number * scale) + 0.0) / scale;
  if (method != "common") fail<UsageError>("the rounding method must be common, ceil or floor");
  if (places < 0) {
    const double unit = std::pow(10.0, static_cast<double>(-places));
    const double rounded = std::nearbyint(number / unit) * unit;
    return call.self.is<double>() ? Value(rounded) : truncate_to_integer(rounded);
  }
  if (!call.self.is<double>()) return call.self.integer();
  // Printing rounds the exact binary value, as Python does; scaling would round twice.
  Arena::spend(16 + places);
  return as_float(Text::copy(fmt::format("{:.{}f}", number, places))).value_or(number);
}

Value abs_filter(const Call& call) {
  if (call.self.is<double>()) return std::fabs(call.self.number());
  return call.self.integer() < 0 ? negate(call.self) : call.self.integer();
}

Value filesizeformat_filter(const Call& call) {
  const std::optional<double> bytes = as_float(call.self);
  if (!bytes) fail<UsageError>("filesizeformat needs a number");
  const bool binary = call.flag(0);
  const double base = binary ? 1024 : 1000;
  if (*bytes == 1) return Text::borrow("1 Byte");
  if (*bytes < base) return Text::copy(fmt::format("{} Bytes", truncate_to_integer(*bytes)));
  std::string_view prefixes = binary ? "KMGTPEZY" : "kMGTPEZY";
  double size = *bytes / base;
  for (; size >= base && prefixes.size() > 1; prefixes.remove_prefix(1)) size /= base;
  return Text::copy(fmt::format("{:.1f} {}{}B", size, prefixes[0], binary ? "i" : ""));
}

constexpr auto kNumberFilters = std::to_array<Builtin>({
    {"int", "default base", int_filter},
    {"float", "default", float_filter},
    {"round", "precision method", round_filter},
    {"abs", "", abs_filter},
    {"filesizeformat", "binary", filesizeformat_filter},
});

}  // namespace

int64_t truncate_to_integer(double number) {
  if (!(std::fabs(number) < 0x1p63)) fail<UsageError>("integers over 64 bits are not supported");
  return static_cast<int64_t>(number);
}

std::span<const Builtin> number_filters() {
  return kNumberFilters;
}

}  // namespace tokenmill::jinja
