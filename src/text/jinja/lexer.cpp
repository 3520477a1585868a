#include "text/jinja/lexer.h"

#include <charconv>

#include "text/jinja/strings.h"

namespace tokenmill::jinja {
namespace {

std::string with_unix_newlines(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source)
      : storage_(with_unix_newlines(source)), source_(storage_) {}

  std::vector<Token> run() {
    while (!done()) {
      const size_t opening = find_opening();
      read_data(opening);
      if (done()) break;
      if (const size_t end = match_raw_tag(opening, "raw"); end != kNotFound) {
        read_raw(end);
      } else if (peek(1) == '#') {
        skip_comment();
      } else {
        read_tag();
      }
    }
    emit(Token::Kind::kEnd, 0);
    return std::move(tokens_);
  }

 private:
  bool done() const { return position_ == source_.size(); }
  char char_at(size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }
  char peek(size_t ahead = 0) const { return char_at(position_ + ahead); }
  size_t sign_size(size_t offset) const {
    return char_at(offset) == '-' || char_at(offset) == '+' ? 1 : 0;
  }

  void advance_to(size_t offset) {
    for (; position_ < offset; ++position_) line_ += source_[position_] == '\n' ? 1 : 0;
  }

  void emit(Token::Kind kind, size_t size) {
    tokens_.push_back({kind, line_, std::string(source_.substr(position_, size))});
    advance_to(position_ + size);
  }

  size_t skip_while(size_t offset, bool (*test)(char32_t)) const {
    return offset + leading_bytes(source_.substr(offset), test);
  }

  size_t find_opening() const {
    for (size_t at = position_; at < source_.size(); ++at) {
      const char next = char_at(at + 1);
      if (source_[at] == '{' && (next == '{' || next == '%' || next == '#')) return at;
    }
    return source_.size();
  }

  /// Emits the text before the tag at `opening`, less the white space that the tag removes.
  void read_data(size_t opening) {
    const std::string_view data = source_.substr(position_, opening - position_);
    const size_t stripped = strip(Text::borrow(data), Side::kRight).size();
    const char sign = char_at(opening + 2);
    size_t size = data.size();
    if (sign == '-') {
      size = stripped;
    } else if (opening < source_.size() && sign != '+' && char_at(opening + 1) != '{') {
      const size_t line_start = data.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || position_ == 0 || source_[position_ - 1] == '\n';
      if (starts_line && stripped <= line_start) size = line_start;
    }
    if (size > 0) emit(Token::Kind::kData, size);
    advance_to(opening);
  }

  /// Moves to `end`, just past a tag, and over the white space that the tag removes.
  void close_tag(size_t end, bool trims_newline) {
    const char sign = source_[end - 3];
    if (sign == '-') end = skip_while(end, unicode::is_space);
    if (sign != '+' && trims_newline && char_at(end) == '\n') ++end;
    advance_to(end);
  }

  /// The end of `{% name %}`, if that is what stands at `opening`.
  size_t match_raw_tag(size_t opening, std::string_view name) const {
    if (char_at(opening + 1) != '%') return kNotFound;
    size_t at = skip_while(opening + 2 + sign_size(opening + 2), unicode::is_space);
    if (!source_.substr(at).starts_with(name)) return kNotFound;
    at = skip_while(at + name.size(), unicode::is_space);
    at += sign_size(at);
    return source_.substr(at).starts_with("%}") ? at + 2 : kNotFound;
  }

  void read_raw(size_t start) {
    close_tag(start, false);
    for (size_t at = source_.find("{%", position_); at != kNotFound;
         at = source_.find("{%", at + 2)) {
      if (const size_t end = match_raw_tag(at, "endraw"); end != kNotFound) {
        read_data(at);
        close_tag(end, true);
        return;
      }
    }
    fail_syntax(line_, "'raw' has no 'endraw'");
  }

  void skip_comment() {
    const size_t end = source_.find("#}", position_ + 2);
    if (end == kNotFound) fail_syntax(line_, "the comment is not closed");
    close_tag(end + 2, true);
  }

  void read_tag() {
    const bool is_output = peek(1) == '{';
    const int first_line = line_;
    const std::string_view closer = is_output ? "}}" : "%}";
    emit(is_output ? Token::Kind::kOutputBegin : Token::Kind::kTagBegin,
         2 + sign_size(position_ + 2));
    for (int brackets = 0;;) {
      advance_to(skip_while(position_, unicode::is_space));
      if (done()) fail_syntax(first_line, fmt::format("'{}' is missing", closer));
      const size_t sign = is_output && peek() == '+' ? 0 : sign_size(position_);
      if (brackets <= 0 && source_.substr(position_ + sign).starts_with(closer)) {
        tokens_.push_back({is_output ? Token::Kind::kOutputEnd : Token::Kind::kTagEnd, line_,
                           std::string(closer)});
        close_tag(position_ + sign + 2, !is_output);
        return;
      }
      if (peek() == '{') ++brackets;
      if (peek() == '}') --brackets;
      read_token();
    }
  }

  void read_token() {
    if (peek() == '"' || peek() == '\'') {
      read_string();
    } else if (is_digit_at(position_)) {
      read_number();
    } else if (const size_t end = skip_while(position_, unicode::is_word); end > position_) {
      emit(Token::Kind::kName, end - position_);
    } else {
      const std::string_view pair = source_.substr(position_, 2);
      const bool is_pair = pair == "//" || pair == "**" || pair == "==" || pair == "!=" ||
                           pair == "<=" || pair == ">=";
      emit(Token::Kind::kSymbol, is_pair ? 2 : unicode::at(source_, position_).size);
    }
  }

  bool is_digit_at(size_t offset) const { return char_at(offset) >= '0' && char_at(offset) <= '9'; }

  size_t skip_digits(size_t offset) const {
    while (is_digit_at(offset) || (char_at(offset) == '_' && is_digit_at(offset + 1))) ++offset;
    return offset;
  }

  void read_number() {
    const char letter = static_cast<char>(peek(1) | 0x20);
    if (peek() == '0' && (letter == 'x' || letter == 'o' || letter == 'b')) {
      emit(Token::Kind::kInteger, skip_while(position_, unicode::is_word) - position_);
      return;
    }
    const size_t whole_end = skip_digits(position_);
    size_t end = whole_end;
    // In `pairs.0.1` the digits are two indices.
    if (source_[position_ - 1] != '.') {
      if (char_at(end) == '.' && is_digit_at(end + 1)) end = skip_digits(end + 1);
      const size_t exponent = end + 1 + sign_size(end + 1);
      if ((char_at(end) | 0x20) == 'e' && is_digit_at(exponent)) end = skip_digits(exponent);
    }
    emit(end == whole_end ? Token::Kind::kInteger : Token::Kind::kFloat, end - position_);
  }

  void read_string() {
    std::string value;
    size_t at = position_ + 1;
    while (char_at(at) != peek()) {
      if (at >= source_.size()) fail_syntax(line_, "the string is not closed");
      const char c = source_[at++];
      value += c == '\\' ? read_escape(at) : std::string(1, c);
    }
    tokens_.push_back({Token::Kind::kString, line_, std::move(value)});
    advance_to(at + 1);
  }

  /// Moves `at` from after a backslash to after its escape.
  std::string read_escape(size_t& at) const {
    const char c = char_at(at);
    if (c >= '0' && c <= '7') return read_code_point(at, 3, 8);
    ++at;
    if (c == 'x') return read_code_point(at, 2, 16);
    if (c == 'u') return read_code_point(at, 4, 16);
    if (c == 'U') return read_code_point(at, 8, 16);
    if (c == 'N') fail_syntax(line_, "\\N escapes are not supported");
    if (c == '\n') return "";
    const size_t simple = std::string_view("\\'\"abfnrtv").find(c);
    if (simple == kNotFound) return {'\\', c};
    return {"\\'\"\a\b\f\n\r\t\v"[simple]};
  }

  std::string read_code_point(size_t& at, size_t digits, int base) const {
    const std::string_view field = source_.substr(at, digits);
    uint32_t code = 0;
    const size_t size = std::from_chars(field.begin(), field.end(), code, base).ptr - field.begin();
    if ((base == 16 && size < digits) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      fail_syntax(line_, "an escape in the string is not a character");
    }
    at += size;
    return to_utf8(code);
  }

  std::string storage_;
  std::string_view source_;
  size_t position_ = 0;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  return Lexer(source).run();
}

void fail_syntax(int line, std::string_view message) {
  fail("line {}: {}", line, message);
}

}  // namespace tokenmill::jinja
