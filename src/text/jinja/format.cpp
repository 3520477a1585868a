#include "text/jinja/format.h"

#include <cmath>

#include "text/jinja/access.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace tokenmill::jinja {
namespace {

/// The fields of Python's format specification, which `%` directives also map onto.
struct FormatSpec {
  Text fill = Text::borrow(" ");
  char align = 0;
  char sign = '-';
  bool alternate = false;
  char grouping = 0;
  int64_t width = 0;
  int64_t precision = -1;
  char type = 0;
};

constexpr int64_t kMaxPrecision = 400;

bool is_one_of(char c, std::string_view choices) {
  return choices.find(c) != kNotFound;
}

Text aligned(const Text& text, const FormatSpec& spec, char usual) {
  const char align = spec.align == 0 ? usual : spec.align;
  if (align != '^')
    return pad(text, spec.width, align == '<' ? Side::kRight : Side::kLeft, spec.fill);
  const auto length = static_cast<int64_t>(text.length());
  const Text shifted = pad(text, length + (spec.width - length) / 2, Side::kLeft, spec.fill);
  return pad(shifted, spec.width, Side::kRight, spec.fill);
}

std::string integer_digits(int64_t number, const FormatSpec& spec) {
  const uint64_t magnitude = number < 0 ? -static_cast<uint64_t>(number) : number;
  const char type = spec.type == 0 || spec.type == 'n' ? 'd' : spec.type;
  return fmt::format(
      fmt::runtime(fmt::format("{{:0{}{}}}", std::max<int64_t>(spec.precision, 1), type)),
      magnitude);
}

std::string float_digits(double magnitude, const FormatSpec& spec) {
  if (spec.type == 0 && spec.precision < 0) return float_repr(magnitude);
  if (spec.type != 0 && !is_one_of(spec.type, "eEfFgG%")) {
    fail<UsageError>("cannot format a float as '{}'", spec.type);
  }
  const int64_t precision = spec.precision < 0 ? 6 : spec.precision;
  const auto print = [&](double number, int64_t digits, char type) {
    return fmt::format(
        fmt::runtime(fmt::format("{{:{}.{}{}}}", spec.alternate ? "#" : "", digits, type)), number);
  };
  if (spec.type == '%') return print(magnitude * 100, precision, 'f') + "%";
  if (spec.type != 0) return print(magnitude, precision, spec.type);
  // Like 'g', but a whole number shows ".0", and turns to an exponent if that digit does not fit.
  std::string digits = print(magnitude, precision, 'g');
  if (digits.find_first_of(".en") != kNotFound) return digits;
  if (std::cmp_less(digits.size(), precision)) return digits + ".0";
  const size_t significant = digits.find_last_not_of('0');
  return print(magnitude, significant == kNotFound ? 0 : static_cast<int64_t>(significant), 'e');
}

/// Separates the digits before the point, adding zeros in front up to `width`.
std::string grouped(const std::string& digits, const FormatSpec& spec, int64_t width) {
  const bool decimal = !is_one_of(spec.type, "boxX");
  const size_t whole =
      decimal ? std::min(digits.find_first_not_of("0123456789"), digits.size()) : digits.size();
  const size_t group = decimal ? 3 : 4;
  std::string reversed(digits.rbegin(), digits.rend() - static_cast<ptrdiff_t>(whole));
  for (size_t i = 0; i < whole || std::cmp_less(reversed.size(), width); ++i) {
    Arena::spend(1);
    if (i > 0 && i % group == 0) reversed += spec.grouping;
    reversed += i < whole ? digits[whole - 1 - i] : '0';
  }
  return {reversed.rbegin(), reversed.rend()};
}

Text format_number(const Value& value, const FormatSpec& spec) {
  if (spec.precision > kMaxPrecision) fail<UsageError>("the precision is over {}", kMaxPrecision);
  Arena::spend(16 + std::max<int64_t>(spec.precision, 0));
  const double number = value.number();
  const bool whole = !value.is<double>() && (spec.type == 0 || is_one_of(spec.type, "bdnoxX"));
  std::string digits =
      whole ? integer_digits(value.integer(), spec) : float_digits(std::fabs(number), spec);
  std::string prefix;
  if (std::signbit(number) && !std::isnan(number)) {
    prefix = "-";
  } else if (spec.sign != '-') {
    prefix = spec.sign;
  }
  if (spec.alternate && is_one_of(spec.type, "boxX")) prefix += {'0', spec.type};
  const int64_t room = spec.width - static_cast<int64_t>(prefix.size());
  if (spec.grouping != 0) {
    digits = grouped(digits, spec, spec.align == '=' && spec.fill.view() == "0" ? room : 0);
  }
  if (spec.align != '=') return aligned(Text::copy(prefix + digits), spec, '>');
  return Text::copy(prefix) + pad(Text::copy(digits), room, Side::kLeft, spec.fill);
}

Text format_value(const Value& value, const FormatSpec& spec) {
  if (spec.type == 'c') {
    const int64_t code = value.integer();
    if (code < 0 || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
      fail<UsageError>("{} is not a code point", code);
    // A request could spell anything through numbers.
    return aligned(Text::copy(to_utf8(code), Origin::kRequest), spec, '>');
  }
  if (!value.is<Text>()) return format_number(value, spec);
  if (spec.type != 0 && spec.type != 's')
    fail<UsageError>("cannot format a string as '{}'", spec.type);
  const Text& text = value.text();
  return aligned(spec.precision < 0 ? text : text.slice(0, text.offset_of(spec.precision)), spec,
                 '<');
}

class PatternReader {
 public:
  explicit PatternReader(const Text& pattern) : rest_(pattern) {
    if (pattern.is_markup()) fail<UsageError>("formatting a string marked safe is not supported");
    Arena::spend(pattern.size());
  }

  bool done() const { return rest_.empty(); }

  Text take(size_t size) {
    if (size > rest_.size()) fail<UsageError>("the format string is incomplete");
    return std::exchange(rest_, rest_.slice(size)).slice(0, size);
  }

  Text take_until(std::string_view stops) {
    return take(std::min(rest_.view().find_first_of(stops), rest_.size()));
  }

  /// Takes the next character if it is among `choices`; otherwise returns 0.
  char accept(std::string_view choices) {
    if (done() || !is_one_of(rest_.view()[0], choices)) return 0;
    return take(1).view()[0];
  }

  std::optional<int64_t> accept_number() {
    std::optional<int64_t> number;
    while (const char digit = accept("0123456789")) {
      number = number.value_or(0) * 10 + (digit - '0');
      if (*number > INT32_MAX) fail<UsageError>("a number in the format string is too large");
    }
    return number;
  }

 private:
  Text rest_;
};

const Value& format_argument(std::span<const Value> values, size_t index) {
  if (index >= values.size()) fail<UsageError>("too few arguments for the format string");
  return values[index];
}

const Value& format_keyword(const Dict* values, const Text& name) {
  const Value* value = values == nullptr ? nullptr : values->find(Value(name));
  if (value == nullptr) fail<UsageError>("the format string needs '{:.100}'", name.view());
  return *value;
}

FormatSpec read_percent_spec(PatternReader& reader) {
  FormatSpec spec{.align = '>'};
  bool zeros = false;
  while (const char flag = reader.accept("-+ #0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || (flag == ' ' && spec.sign != '+')) spec.sign = flag;
    spec.alternate = spec.alternate || flag == '#';
    zeros = zeros || flag == '0';
  }
  spec.width = reader.accept_number().value_or(0);
  if (reader.accept(".") != 0) spec.precision = reader.accept_number().value_or(0);
  spec.type = reader.accept("srcdiuoxXeEfFgG");
  if (spec.type == 0) fail<UsageError>("unsupported % directive in the format string");
  if (spec.type == 'i' || spec.type == 'u') spec.type = 'd';
  if (zeros && spec.align == '>' && spec.type != 's' && spec.type != 'r') {
    spec.align = '=';
    spec.fill = Text::borrow("0");
  }
  return spec;
}

Text format_directive(Value value, FormatSpec spec) {
  if (spec.type == 's' || spec.type == 'r' || (spec.type == 'c' && value.is<Text>())) {
    value = spec.type == 'r' ? to_repr(value) : to_text(value);
    spec.type = 's';
  } else if (spec.type == 'd' && value.is<double>()) {
    value = truncate_to_integer(value.number());
  }
  return format_value(value, spec);
}

FormatSpec read_brace_spec(const Text& source, bool for_number) {
  FormatSpec spec;
  PatternReader reader(source);
  const size_t first = source.offset_of(1);
  const bool filled = source.view().substr(first, 1).find_first_of("<>=^") == 0;
  if (filled) spec.fill = reader.take(first);
  spec.align = reader.accept("<>=^");
  if (const char sign = reader.accept("+- ")) spec.sign = sign;
  spec.alternate = reader.accept("#") != 0;
  if (!filled && reader.accept("0") != 0) {
    spec.fill = Text::borrow("0");
    if (spec.align == 0 && for_number) spec.align = '=';
  }
  spec.width = reader.accept_number().value_or(0);
  spec.grouping = reader.accept(",_");
  if (reader.accept(".") != 0) spec.precision = reader.accept_number().value_or(0);
  spec.type = reader.accept("sbcdnoxXeEfFgG%");
  if (!reader.done()) fail<UsageError>("invalid format specification '{:.100}'", source.view());
  return spec;
}

class BraceFormatter {
 public:
  BraceFormatter(const Text& pattern, const Arguments& arguments)
      : reader_(pattern), arguments_(arguments) {}

  Text format() {
    TextBuilder& out = TextBuilder::create();
    while (true) {
      out << reader_.take_until("{}");
      if (reader_.done()) return out.text();
      const Text brace = reader_.take(1);
      if (reader_.accept(brace.view()) != 0) {
        out << brace;
      } else if (brace.view() == "{") {
        out << field();
      } else {
        fail<UsageError>("a single '}}' in the format string");
      }
    }
  }

 private:
  /// Reads past the closing brace.
  Text field() {
    Arena::descend();
    Value value = argument();
    if (reader_.accept("!") != 0) {
      const char conversion = reader_.accept("rs");
      if (conversion == 0) fail<UsageError>("unsupported conversion in the format string");
      value = conversion == 'r' ? to_repr(value) : to_text(value);
    }
    Text spec;
    if (reader_.accept(":") != 0) {
      spec = reader_.take_until("{}");
      while (reader_.accept("{") != 0) {
        spec = spec + field();
        spec = spec + reader_.take_until("{}");
      }
    }
    if (reader_.accept("}") == 0) fail<UsageError>("expected '}}' in the format string");
    if (spec.empty()) return to_text(value);
    return format_value(value, read_brace_spec(spec, value.is_number()));
  }

  Value argument() {
    const Value key = read_key(".[!:}");
    const bool named = key.is<Text>() && !key.text().empty();
    Value value = named ? format_keyword(&arguments_.keywords, key.text())
                        : format_argument(arguments_.positional,
                                          key.is<Text>() ? next_index_++ : key.integer());
    while (const char accessor = reader_.accept(".[")) {
      if (accessor == '.') {
        value = get_attribute(value, reader_.take_until(".[!:}"));
      } else {
        value = get_item(value, read_key("]"));
        reader_.take(1);
      }
    }
    return value;
  }

  Value read_key(std::string_view stops) {
    if (const auto index = reader_.accept_number()) return *index;
    return reader_.take_until(stops);
  }

  PatternReader reader_;
  const Arguments& arguments_;
  int64_t next_index_ = 0;
};

}  // namespace

Text format_percent(const Text& pattern, const Value& values) {
  const List* list = values.sequence();
  const bool tuple = list != nullptr && list->kind == List::Kind::kTuple;
  const std::span<const Value> positional = tuple ? items_of(values) : std::span(&values, 1);
  const Dict* named = values.object<const Dict>();
  size_t used = 0;
  PatternReader reader(pattern);
  TextBuilder& out = TextBuilder::create();
  while (true) {
    out << reader.take_until("%");
    if (reader.done()) break;
    const Text percent = reader.take(1);
    if (reader.accept("%") != 0) {
      out << percent;
      continue;
    }
    const bool by_name = reader.accept("(") != 0;
    const Value& value = by_name ? format_keyword(named, reader.take_until(")"))
                                 : format_argument(positional, used++);
    if (by_name) reader.take(1);
    out << format_directive(value, read_percent_spec(reader));
  }
  const bool may_go_unused = named != nullptr || (list != nullptr && !tuple);
  if (used < positional.size() && !may_go_unused) {
    fail<UsageError>("too many arguments for the format string");
  }
  return out.text();
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  return BraceFormatter(pattern, arguments).format();
}

}  // namespace tokenmill::jinja
