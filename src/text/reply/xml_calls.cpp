#include <optional>
#include <utility>

#include "base/error.h"
#include "text/reply/call_reader.h"

namespace tokenmill {
namespace {

constexpr size_t kLongestTag = 1024;

/// The tags of a form that has one for each argument.
struct ArgumentTags {
  std::string_view name_opener;  ///< If there is none, the name ends at a tag or a blank.
  std::string_view key_opener;
  std::string_view key_closer;  ///< The last tag before the value.
  std::string_view value_closer;
  std::string_view call_closer;
  bool own_lines;  ///< A line break on either side of a value is no part of it.
};

constexpr ArgumentTags kQwenTags = {
    ReplySyntax::kFunctionOpener, grammar::kParameterOpener,    ">",
    grammar::kParameterCloser,    ReplySyntax::kFunctionCloser, true};
constexpr ArgumentTags kGlmTags = {"",   "<arg_key>", "<arg_value>", "</arg_value>", "</tool_call>",
                                   false};

/// Turns a call in such a form into one with JSON arguments. Strings stream; other values wait for
/// their end. An object may stand in place of the tags.
class XmlCallReader final : public CallReader {
 public:
  XmlCallReader(CallSink sink, const ArgumentTags& tags, bool marked)
      : sink_(sink), tags_(tags), marked_(marked) {}

  bool read(char byte) override {
    if (object_ && object_->read(byte)) return true;
    if (phase_ == Phase::ended) return false;
    if (phase_ == Phase::name) return read_name(byte);
    if (phase_ == Phase::arguments) return read_tag(byte);
    if (!std::exchange(at_value_start_, false) || byte != '\n') read_value(byte);
    return true;
  }

  std::string finish(bool cut) override {
    if (phase_ == Phase::name) return blanks_ + tag_;
    if (object_) object_->finish(cut);
    if (phase_ == Phase::value) {
      if (!streaming_ && bare_) sink_.add_arguments("\"");
      sink_.add_arguments(bare_ ? json_escaped(value_ + held_) : value_ + held_);
    } else if (!cut && phase_ == Phase::arguments && tag_.empty()) {
      end_call();
    } else if (phase_ == Phase::arguments && !object_) {
      begin_call();
    }
    return tag_;
  }

 private:
  enum class Phase : uint8_t { name, arguments, value, ended };

  bool read_name(char byte) {
    const std::string_view opener = tags_.name_opener;
    if (tag_.empty() && is_blank_byte(byte)) {
      blanks_ += byte;
      return true;
    }
    if (tag_.size() < opener.size() ? byte != opener[tag_.size()] : tag_.size() == kLongestTag) {
      return false;
    }
    if (tag_.size() < opener.size() || !is_among(byte, opener.empty() ? "<{ \n" : ">\n")) {
      tag_ += byte;
      return true;
    }
    name_ = trimmed(std::string_view(tag_).substr(opener.size()));
    tool_ = sink_.find_tool(name_);
    if (name_.empty() || (tool_ == nullptr && (!marked_ || byte == ' '))) return false;
    tag_.clear();
    phase_ = Phase::arguments;
    return !opener.empty() || read_tag(byte);
  }

  bool read_tag(char byte) {
    if (tag_.empty() && is_blank_byte(byte)) return true;
    if (tag_.empty() && byte == '{' && types_ == nullptr && !object_) {
      return object_.emplace(sink_, name_).read(byte);
    }
    const std::string longer = tag_ + byte;
    const bool opens = !object_ && longer.starts_with(tags_.key_opener);
    if (opens ? longer.size() > kLongestTag
              : !tags_.call_closer.starts_with(longer) && !tags_.key_opener.starts_with(longer)) {
      end_call();  // The model forgot the closing tag.
      return false;
    }
    tag_ = longer;
    if (tag_ == tags_.call_closer) {
      end_call();
      tag_.clear();
    } else if (opens && tag_.size() > tags_.key_opener.size() && tag_.ends_with(tags_.key_closer)) {
      const std::string key = std::exchange(tag_, {}).substr(tags_.key_opener.size());
      begin_value(key.substr(0, key.find(tags_.own_lines ? ">" : "</arg_key>")));
    }
    return true;
  }

  void begin_call() {
    if (types_ != nullptr) return;
    types_ = &sink_.begin(name_);
    sink_.add_arguments("{");
  }

  void end_call() {
    phase_ = Phase::ended;
    if (object_) return;
    begin_call();
    sink_.add_arguments("}");
    sink_.end();
  }

  void begin_value(std::string key) {
    begin_call();
    if (!types_->lists(key)) key = std::string(trimmed(key));
    sink_.add_arguments(
        fmt::format(R"({}"{}": )", std::exchange(separator_, ", "), json_escaped(key)));
    bare_ = tool_ != nullptr && tool_->bare.contains(key);
    nullable_ = bare_ && tool_->bare.at(key);
    key_ = std::move(key);
    streaming_ = false;
    at_value_start_ = tags_.own_lines;
    nesting_ = JsonNesting();
    phase_ = Phase::value;
  }

  void read_value(char byte) {
    held_ += byte;
    while (!held_.empty()) {
      const bool on_new_line = tags_.own_lines && held_[0] == '\n';
      const std::string rest = held_.substr(on_new_line ? 1 : 0);
      if (tags_.value_closer.starts_with(rest) && (on_new_line || !in_json_string())) {
        if (rest == tags_.value_closer) end_value();
        return;
      }
      if (on_new_line && reads_next_tag(rest)) return;
      add_to_value(held_[0]);
      held_.erase(0, 1);
    }
  }

  /// Whether `text` is, or may become, the tag that follows a forgotten closer. Under a grammar no
  /// closer is forgotten, and a value may hold such text.
  bool reads_next_tag(const std::string& text) {
    constexpr std::string_view kEnd = "</function>\n</tool_call>";
    if (tool_ == nullptr || tool_->strict || sink_.plan().must_call) return false;
    if (text != kEnd) {
      if (kEnd.starts_with(text) || tags_.key_opener.starts_with(text)) return true;
      if (!text.starts_with(tags_.key_opener)) return false;
      if (text.back() != '>') return text.size() < kLongestTag && text.back() != '\n';
    }
    const size_t start = tags_.key_opener.size();
    const std::string key = text.substr(start, text.size() - start - 1);
    if (text != kEnd && (key == key_ || !types_->lists(key))) return false;
    end_value();
    text == kEnd ? end_call() : begin_value(key);
    return true;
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
    } else {
      sink_.add_arguments(typed_json(value_, types_->member(key_)));
    }
    value_.clear();
    held_.clear();
    phase_ = Phase::arguments;
  }

  CallSink sink_;
  const ArgumentTags& tags_;
  const bool marked_;
  Phase phase_ = Phase::name;
  std::string name_;
  const Tool* tool_ = nullptr;
  const ValueTypes* types_ = nullptr;  ///< Null until the first tag of the arguments.
  std::optional<StreamedArguments> object_;
  std::string blanks_;
  std::string tag_;
  std::string_view separator_;

  // The value in hand.
  std::string key_;
  std::string value_;  ///< What has not been passed on.
  std::string held_;   ///< The start of its closer.
  JsonNesting nesting_;
  bool bare_ = false;
  bool nullable_ = false;
  bool streaming_ = false;
  bool at_value_start_ = false;
};

}  // namespace

std::unique_ptr<CallReader> xml_call_reader(CallSink sink, bool marked) {
  return std::make_unique<XmlCallReader>(sink, kQwenTags, marked);
}

std::unique_ptr<CallReader> pairs_call_reader(CallSink sink) {
  return std::make_unique<XmlCallReader>(sink, kGlmTags, true);
}

}  // namespace tokenmill
