#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "base/json_member.h"
#include "text/reply/call_reader.h"

namespace tokenmill {
namespace {

/// What models put around calls in JSON, beside the markers that they were taught.
constexpr auto kCallWrappers = std::to_array<std::string_view>(
    {"```", "json", "<tools>", "</tools>", "<function_call>", "</function_call>"});

bool is_name_key(std::string_view key) {
  return key == "name" || key == "function" || key == "tool" || key == "tool_name";
}

bool is_arguments_key(std::string_view key) {
  return key == "arguments" || key == "parameters";
}

/// Reads objects with a name and arguments, alone or in a list. Arguments stream if they are an
/// object and come after the name, as they nearly always do.
class JsonCallReader final : public CallReader {
 public:
  JsonCallReader(CallSink sink, bool marked) : sink_(sink), marked_(marked) {}

  bool read(char byte) override {
    if (failed_) return false;
    if (call_.streamed && call_.streamed->read(byte)) return true;
    const bool kept = call_.phase != Phase::outside && !call_.streamed;
    if (kept) unused_ += byte;
    if (read_in_turn(byte)) return true;
    if (kept) unused_.pop_back();
    return false;
  }

  std::string finish(bool cut) override {
    if (call_.streamed) {
      call_.streamed->finish(cut);
    } else if (!cut && !failed_ && call_.phase == Phase::member && call_.arguments) {
      end_object();
    }
    return unused_ + wrapper_;
  }

 private:
  enum class Phase : uint8_t { outside, member, key, colon, value };

  struct Call {
    Phase phase = Phase::outside;
    std::optional<LiteralReader> token;  ///< The key or the value that is being read.
    std::string key;
    std::string name;
    std::optional<std::string> arguments;
    std::string others;  ///< Members that may be arguments without their object.
    std::optional<StreamedArguments> streamed;
  };

  bool read_in_turn(char byte) {
    if (call_.token) {
      if (call_.token->read(byte)) {
        if (call_.token->ended()) end_token();
        return true;
      }
      end_token();
    }
    if (failed_) return false;
    if (call_.phase == Phase::outside) return read_outside(byte);
    if (is_blank_byte(byte)) return true;
    if (call_.phase == Phase::colon) {
      call_.phase = Phase::value;
      return byte == ':';
    }
    if (call_.phase == Phase::value) return begin_value(byte);
    if (byte == '}') end_object();
    if (is_among(byte, ",}")) return true;
    if (!is_among(byte, "\"'")) return false;
    call_.phase = Phase::key;
    return call_.token.emplace(ValueTypes::any()).read(byte);
  }

  bool read_outside(char byte) {
    const bool trails = any_ && unused_.empty();
    if (wrapper_.empty() && (is_blank_byte(byte) || is_among(byte, ",;[]{}"))) {
      if (byte == '{') call_.phase = Phase::member;
      if (!trails || is_among(byte, "[{")) unused_ += byte;
      return true;
    }
    const std::string longer = wrapper_ + byte;
    const auto fits = [&](std::string_view each) { return each.starts_with(longer); };
    if (std::ranges::none_of(kCallWrappers, fits)) return false;
    wrapper_ = longer;
    if (std::ranges::count(kCallWrappers, wrapper_) == 0) return true;
    const bool closes = wrapper_ == "```" ? std::exchange(fenced_, !fenced_) : wrapper_[1] == '/';
    if (!trails || !closes) unused_ += wrapper_;
    wrapper_.clear();
    return true;
  }

  /// Without a marker, only a tool's name tells a call from an answer in JSON.
  bool is_named() const {
    return marked_ ? !call_.name.empty() : sink_.find_tool(call_.name) != nullptr;
  }

  bool begin_value(char byte) {
    if (byte != '{' || !is_arguments_key(call_.key) || !is_named() || call_.streamed) {
      return call_.token.emplace(ValueTypes::any()).read(byte);
    }
    call_.phase = Phase::member;
    any_ = true;
    unused_.clear();
    return call_.streamed.emplace(sink_, call_.name).read(byte);
  }

  void end_token() {
    const std::string json = call_.token->take();
    call_.token.reset();
    if (call_.phase == Phase::value) return end_member(json);
    call_.key = decoded_string(json);
    call_.phase = Phase::colon;
    failed_ = !marked_ && !call_.streamed && !is_name_key(call_.key) &&
              !is_arguments_key(call_.key) && call_.key != "type" && call_.key != "id";
  }

  void end_member(const std::string& json) {
    call_.phase = Phase::member;
    if (call_.key == "function" && json.starts_with('{')) {
      read_function(json);
    } else if (is_name_key(call_.key) && call_.name.empty()) {
      call_.name = decoded_string(json);
    } else if (is_arguments_key(call_.key)) {
      call_.arguments = json.starts_with('"') ? decoded_string(json) : json;
    } else if (call_.key != "type" && call_.key != "id") {
      call_.others += fmt::format(R"({}"{}": {})", call_.others.empty() ? "" : ", ",
                                  json_escaped(call_.key), json);
    }
  }

  /// A call in the form of OpenAI's API.
  void read_function(const std::string& json) {
    try {
      const Json function = parse_json(json, "a tool call");
      call_.name = json_text(function, "name");
      for (const auto& [key, value] : function.get_ref<const Json::object_t&>()) {
        if (!is_arguments_key(key)) continue;
        call_.arguments = value.is_string() ? value.get<std::string>() : dump_json(value);
      }
    } catch (const UsageError&) {
      failed_ = !call_.streamed;
    }
  }

  void end_object() {
    failed_ = !call_.streamed && (!is_named() || (!marked_ && !call_.arguments));
    if (!call_.streamed && !failed_) {
      std::string arguments = call_.arguments.value_or('{' + call_.others + '}');
      if (arguments.empty() || arguments == "null") arguments = "{}";
      const ValueTypes& types = sink_.begin(call_.name);
      sink_.add_arguments(literal_as_json(arguments, types).value_or(arguments));
      sink_.end();
      any_ = true;
      unused_.clear();
    }
    call_ = {};
  }

  CallSink sink_;
  const bool marked_;
  Call call_;
  std::string unused_;
  std::string wrapper_;
  bool fenced_ = false;
  bool any_ = false;
  bool failed_ = false;
};

}  // namespace

std::unique_ptr<CallReader> json_call_reader(CallSink sink, bool marked) {
  return std::make_unique<JsonCallReader>(sink, marked);
}

}  // namespace tokenmill
