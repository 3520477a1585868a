#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/reply/call_reader.h"

namespace tokenmill {
namespace {

/// As between the quotes of a JSON string. It may be part of a character.
std::string json_escaped(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < 0x20) {
      const std::string quoted = dump_json(std::string(1, byte));
      escaped += quoted.substr(1, quoted.size() - 2);
    } else {
      escaped += byte;
    }
  }
  return escaped;
}

/// A value that was not written bare. Templates print booleans and null as Python does.
std::string value_as_json(std::string_view text) {
  const std::string_view word = trimmed(text);
  if (word == "True" || word == "False") return word == "True" ? "true" : "false";
  if (word == "None") return "null";
  if (!word.starts_with("\xEF\xBB\xBF") && Json::accept(word)) return std::string(word);
  return '"' + json_escaped(text) + '"';
}

/// Turns `<function=NAME><parameter=KEY>VALUE</parameter>...</function>` into a call with JSON
/// arguments. Strings stream; other values wait for their end.
class XmlCallReader final : public CallReader {
 public:
  XmlCallReader(const ReplyPlan& plan, CallSink sink) : plan_(plan), sink_(sink) {}

  bool read(char byte) override {
    if (phase_ == Phase::ended) return false;
    if (phase_ != Phase::value) return read_tag(byte);
    if (!std::exchange(at_value_start_, false) || byte != '\n') read_value(byte);
    return true;
  }

  std::string finish() override {
    if (phase_ == Phase::value) {
      if (!streaming_ && bare_) sink_.add_arguments("\"");
      sink_.add_arguments(bare_ ? json_escaped(value_ + held_) : value_ + held_);
    }
    return phase_ == Phase::function ? blanks_ + tag_ : tag_;
  }

 private:
  enum class Phase : uint8_t { function, parameters, value, ended };

  bool read_tag(char byte) {
    constexpr size_t kLongestTag = 1024;
    if (tag_.empty() && is_blank_byte(byte)) {
      if (phase_ == Phase::function) blanks_ += byte;
      return true;
    }
    const std::string longer = tag_ + byte;
    const std::string_view opener =
        phase_ == Phase::function ? ReplySyntax::kFunctionOpener : grammar::kParameterOpener;
    const bool opens = longer.starts_with(opener) && longer.size() < kLongestTag;
    const bool closes =
        phase_ == Phase::parameters && ReplySyntax::kFunctionCloser.starts_with(longer);
    if (!opens && !closes && !opener.starts_with(longer)) {
      if (phase_ == Phase::parameters) end_call();  // The model forgot the closing tag.
      return false;
    }
    if (byte != '>') {
      tag_ = longer;
      return true;
    }
    if (closes) {
      end_call();
    } else if (phase_ == Phase::parameters) {
      begin_value(tag_.substr(opener.size()));
    } else if (!begin_call(trimmed(std::string_view(tag_).substr(opener.size())))) {
      return false;
    }
    tag_.clear();
    return true;
  }

  bool begin_call(std::string_view name) {
    if (name.empty()) return false;
    tool_ = plan_.find_tool(name);
    sink_.begin(name);
    sink_.add_arguments("{");
    phase_ = Phase::parameters;
    return true;
  }

  void end_call() {
    sink_.add_arguments("}");
    sink_.end();
    phase_ = Phase::ended;
  }

  void begin_value(const std::string& key) {
    sink_.add_arguments(
        fmt::format(R"({}"{}": )", std::exchange(separator_, ", "), json_escaped(key)));
    bare_ = tool_ != nullptr && tool_->bare.contains(key);
    nullable_ = bare_ && tool_->bare.at(key);
    streaming_ = false;
    at_value_start_ = true;
    nesting_ = {};
    phase_ = Phase::value;
  }

  void read_value(char byte) {
    held_ += byte;
    while (!held_.empty()) {
      // The line break before the closer is no part of the value, and may be missing.
      const bool on_new_line = held_[0] == '\n';
      const std::string_view rest = std::string_view(held_).substr(on_new_line ? 1 : 0);
      if (grammar::kParameterCloser.starts_with(rest) && (on_new_line || !in_json_string())) {
        if (rest == grammar::kParameterCloser) end_value();
        return;
      }
      add_to_value(held_[0]);
      held_.erase(0, 1);
    }
  }

  bool in_json_string() const {
    return !bare_ && nesting_.in_string() && (nesting_.depth() > 0 || value_.starts_with('"'));
  }

  void add_to_value(char byte) {
    value_ += byte;
    nesting_.read(byte);
    if (!bare_) return;
    if (!streaming_) {
      const auto may_become = [&](std::string_view word) { return word.starts_with(value_); };
      if (nullable_ && (may_become("null") || may_become("None"))) return;
      sink_.add_arguments("\"");
      streaming_ = true;
    }
    sink_.add_arguments(json_escaped(std::exchange(value_, {})));
  }

  void end_value() {
    if (streaming_) {
      sink_.add_arguments("\"");
    } else if (bare_ && !(nullable_ && (value_ == "null" || value_ == "None"))) {
      sink_.add_arguments('"' + value_ + '"');
    } else {
      sink_.add_arguments(value_as_json(value_));
    }
    value_.clear();
    held_.clear();
    phase_ = Phase::parameters;
  }

  const ReplyPlan& plan_;
  CallSink sink_;
  Phase phase_ = Phase::function;
  const Tool* tool_ = nullptr;
  std::string blanks_;
  std::string tag_;
  std::string_view separator_;

  // The value in hand.
  std::string value_;  ///< What has not been passed on.
  std::string held_;   ///< The start of its closer.
  JsonNesting nesting_;
  bool bare_ = false;
  bool nullable_ = false;
  bool streaming_ = false;
  bool at_value_start_ = false;
};

}  // namespace

std::unique_ptr<CallReader> xml_call_reader(const ReplyPlan& plan, CallSink sink) {
  return std::make_unique<XmlCallReader>(plan, sink);
}

}  // namespace tokenmill
