#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace tokenmill {

/// Appends JSON to a string without building a tree, which keeps a streamed token cheap. Commas
/// follow from the string's last character, so several writers may take turns on one string.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  JsonWriter& begin_object() { return raw("{"); }
  JsonWriter& begin_array() { return raw("["); }
  JsonWriter& end_object() { return append('}'); }
  JsonWriter& end_array() { return append(']'); }
  JsonWriter& key(std::string_view name) { return value(name).append(':'); }
  JsonWriter& null() { return raw("null"); }
  JsonWriter& flag(std::string_view name, bool on) { return key(name).raw(on ? "true" : "false"); }

  /// Bytes that are not UTF-8 become U+FFFD.
  JsonWriter& value(std::string_view text);
  JsonWriter& text_or_null(std::string_view text) { return text.empty() ? null() : value(text); }

  /// The shortest digits that read back as the same number, which must be finite.
  JsonWriter& value(double number);

  template <std::integral Integer>
  JsonWriter& value(Integer number) {
    return raw(std::to_string(number));
  }

  template <typename Value>
  JsonWriter& field(std::string_view name, const Value& content) {
    return key(name).value(content);
  }

  template <typename Range>
  JsonWriter& array(const Range& items) {
    begin_array();
    for (const auto& item : items) value(item);
    return end_array();
  }

  /// An array of texts that are JSON already.
  template <typename Range>
  JsonWriter& raw_array(const Range& items) {
    begin_array();
    for (const auto& item : items) raw(item);
    return end_array();
  }

  /// Text that is JSON already: a value, or several with commas between them.
  JsonWriter& raw(std::string_view json);

 private:
  JsonWriter& append(char c) {
    out_ += c;
    return *this;
  }

  std::string& out_;
};

/// The object whose members `write` writes.
template <typename Write>
std::string json_object(const Write& write) {
  std::string text;
  JsonWriter json(text);
  write(json.begin_object());
  json.end_object();
  return text;
}

}  // namespace tokenmill
