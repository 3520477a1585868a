#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "text/reply/value_types.h"

namespace tokenmill {

inline bool is_among(char byte, std::string_view bytes) {
  return bytes.find(byte) != std::string_view::npos;
}

inline bool is_blank_byte(char byte) {
  return is_among(byte, kBlankBytes);
}

/// Follows the nesting of JSON text, without checking it.
class JsonNesting {
 public:
  explicit JsonNesting(int depth = 0) : depth_(depth) {}

  int depth() const { return depth_; }
  bool in_string() const { return in_string_; }

  void read(char byte) {
    if (escaped_) {
      escaped_ = false;
    } else if (byte == '"') {
      in_string_ = !in_string_;
    } else if (in_string_) {
      escaped_ = byte == '\\';
    } else if (byte == '{' || byte == '[') {
      ++depth_;
    } else if (byte == '}' || byte == ']') {
      --depth_;
    }
  }

 private:
  int depth_;
  bool in_string_ = false;
  bool escaped_ = false;
};

/// Turns one value into JSON as it comes. It takes JSON, Python's literals, keyword arguments in
/// parentheses, keys without quotes and trailing commas, and gives each part a type that the schema
/// allows. JSON of the right types passes unchanged. So does all from the first fault that has no
/// single reading, so that the client sees the fault.
class LiteralReader {
 public:
  /// `types` must outlive this. With `marked_strings`, a string may be in Gemma's markers.
  explicit LiteralReader(const ValueTypes& types, bool marked_strings = false)
      : types_(&types), marked_strings_(marked_strings) {}

  /// False if the byte is no part of the value, which has then ended.
  bool read(char byte);

  /// For text that was cut: passes on what was held back.
  void flush();

  /// For text that ended too soon: closes the string and the brackets that are open.
  void close();

  bool ended() const { return state_ == State::ended; }
  bool in_string() const;

  /// The JSON since the last call.
  std::string take() { return std::exchange(out_, {}); }

 private:
  enum class State : uint8_t {
    value,
    entry,  ///< Before or after a member or an element.
    colon,
    word,
    string,
    escape,
    quote,  ///< After one that may end the string.
    marker,
    marked_string,
    faulty,
    ended,
  };

  struct Frame {
    const ValueTypes* types;
    bool is_object;
    char closer;
    bool filled = false;
  };

  bool read_value(char byte);
  bool read_entry(char byte);
  bool read_word(char byte);
  void read_string(char byte);
  bool read_escape(char byte);
  bool read_quote(char byte);
  void read_marked(char byte);
  bool read_faulty(char byte);
  bool fault(char byte);
  void open(char bracket);
  void close_frame();
  void begin_string(State state);
  void add_to_string(std::string_view json);
  void end_string();
  void end_word();
  void end_token();
  void emit(std::string_view json);

  const ValueTypes* types_;  ///< Of the value in hand.
  bool marked_strings_;
  State state_ = State::value;
  std::vector<Frame> frames_;
  size_t quoted_depth_ = 0;  ///< Of the bracket that is written as a string, if there is one.
  bool in_key_ = false;
  bool holds_string_ = false;  ///< Its type is wrong, so it waits for its end.
  bool has_comma_ = false;
  char quote_ = '"';
  std::string text_;  ///< A word, a key or a held string.
  std::string held_;  ///< Blanks and a comma, or the start of an escape or a marker.
  JsonNesting faulty_;
  std::string out_;
};

/// As between the quotes of a JSON string. It may be part of a character.
std::string json_escaped(std::string_view text);

/// Empty unless `json` is a string.
std::string decoded_string(std::string_view json);

/// The JSON for text that shows no type of its own, such as that between two tags.
std::string typed_json(std::string_view text, const ValueTypes& types);

/// The JSON for all of `text`, if it is a literal or, with `may_be_cut`, the start of one.
std::optional<std::string> literal_as_json(std::string_view text, const ValueTypes& types,
                                           bool may_be_cut = false);

}  // namespace tokenmill
