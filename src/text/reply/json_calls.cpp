#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "text/reply/call_reader.h"

namespace tokenmill {
namespace {

/// Empty unless `json` is a string.
std::string decoded_string(std::string_view json) {
  try {
    const Json value = parse_json(json, "a tool call");
    return value.is_string() ? value.get<std::string>() : std::string();
  } catch (const UsageError&) {
    return {};
  }
}

/// Reads objects with a name and arguments, alone or in a list. Arguments stream if they are an
/// object and come after the name, as they nearly always do.
class JsonCallReader final : public CallReader {
 public:
  JsonCallReader(const ReplyPlan& plan, CallSink sink)
      : plan_(plan), sink_(sink), bare_(plan.syntax.form == CallForm::bare_json) {}

  bool read(char byte) override {
    if (failed_) return false;
    if (call_.nesting.depth() == 0) {
      if (!is_blank_byte(byte) && std::string_view(",;[]{").find(byte) == std::string::npos) {
        return false;
      }
      if (byte == '{') call_.nesting.read(byte);
      unused_ += byte;
      return true;
    }
    const bool outside_strings = !call_.nesting.in_string();
    const bool on_top = outside_strings && call_.nesting.depth() == 1;
    if (outside_strings && byte == '<') return false;  // A closing tag, where a brace is missing.
    if (!call_.begun) unused_ += byte;
    call_.nesting.read(byte);
    if (on_top) {
      read_on_top(byte);
    } else if (call_.streaming) {
      sink_.add_arguments({&byte, 1});
      call_.streaming = call_.nesting.depth() > 1;
      if (!call_.streaming) sink_.end();
    } else {
      call_.text += byte;
    }
    return true;
  }

  std::string finish() override {
    if (!any_) return unused_;
    return unused_.substr(std::min(unused_.find_first_not_of(" \t\r\n,;]"), unused_.size()));
  }

 private:
  struct Call {
    JsonNesting nesting;
    std::string key;
    std::string text;  ///< Of the key or the value that is being read.
    std::string name;
    std::optional<std::string> arguments;
    bool begun = false;
    bool streaming = false;
  };

  bool at_arguments() const { return call_.key == "arguments" || call_.key == "parameters"; }

  /// Without a marker, only a tool's name tells a call from an answer in JSON.
  bool is_named() const {
    return bare_ ? plan_.find_tool(call_.name) != nullptr : !call_.name.empty();
  }

  void begin() {
    sink_.begin(call_.name);
    any_ = call_.begun = true;
    unused_.clear();
  }

  void read_on_top(char byte) {
    if (byte == ':') {
      call_.key = decoded_string(std::exchange(call_.text, {}));
      failed_ = bare_ && !call_.begun && !at_arguments() && call_.key != "name" &&
                call_.key != "type" && call_.key != "id";
    } else if (byte == ',' || call_.nesting.depth() == 0) {
      end_member();
      if (byte != ',') end_object();
    } else if (byte == '{' && call_.text.empty() && at_arguments() && is_named() && !call_.begun) {
      begin();
      call_.streaming = true;
      sink_.add_arguments("{");
    } else if (!is_blank_byte(byte)) {
      call_.text += byte;
    }
  }

  void end_member() {
    const std::string value = std::exchange(call_.text, {});
    if (call_.key == "name") call_.name = decoded_string(value);
    if (at_arguments()) call_.arguments = value.starts_with('"') ? decoded_string(value) : value;
    call_.key.clear();
  }

  void end_object() {
    failed_ = !call_.begun && (!is_named() || (bare_ && !call_.arguments));
    if (!call_.begun && !failed_) {
      const std::string arguments = call_.arguments.value_or("");
      begin();
      sink_.add_arguments(arguments.empty() || arguments == "null" ? "{}" : arguments);
      sink_.end();
    }
    call_ = {};
  }

  const ReplyPlan& plan_;
  CallSink sink_;
  const bool bare_;
  Call call_;
  std::string unused_;
  bool any_ = false;
  bool failed_ = false;
};

/// Reads `NAME[ARGS]{...}`, in which some models put `[CALL_ID]` and an id after the name.
class NamedCallReader final : public CallReader {
 public:
  explicit NamedCallReader(CallSink sink) : sink_(sink) {}

  bool read(char byte) override {
    if (!begun_) return read_head(byte);
    if (nesting_.depth() == 0) return false;
    add(byte);
    return true;
  }

  std::string finish() override { return begun_ ? std::string() : head_; }

 private:
  bool read_head(char byte) {
    constexpr size_t kLongestHead = 512;
    if (byte != '{') {
      if (head_.size() == kLongestHead || byte == '\n') return false;
      head_ += byte;
      return true;
    }
    const std::string_view name = trimmed(std::string_view(head_).substr(0, head_.find('[')));
    if (name.empty() || std::ranges::any_of(name, is_blank_byte)) return false;
    sink_.begin(name);
    begun_ = true;
    add(byte);
    return true;
  }

  void add(char byte) {
    nesting_.read(byte);
    sink_.add_arguments({&byte, 1});
    if (nesting_.depth() == 0) sink_.end();
  }

  CallSink sink_;
  std::string head_;
  JsonNesting nesting_;
  bool begun_ = false;
};

}  // namespace

std::unique_ptr<CallReader> json_call_reader(const ReplyPlan& plan, CallSink sink) {
  return std::make_unique<JsonCallReader>(plan, sink);
}

std::unique_ptr<CallReader> named_call_reader(CallSink sink) {
  return std::make_unique<NamedCallReader>(sink);
}

}  // namespace tokenmill
