#include <optional>
#include <vector>

#include "text/reply/call_reader.h"

namespace tokenmill {
namespace {

constexpr size_t kLongestHead = 512;

/// The one word in the text before a call's arguments that is no marker; otherwise empty.
std::string_view name_in_head(std::string_view head) {
  head = head.substr(0, head.find_first_of("[`"));  // Mistral's id, or DeepSeek's fence.
  std::vector<std::string_view> words;
  while (!(head = trimmed(head)).empty()) {
    if (head[0] != '<') {
      words.push_back(head.substr(0, head.find_first_of("< \t\r\n")));
      head.remove_prefix(words.back().size());
    } else if (const size_t end = head.find('>'); end != std::string::npos) {
      head.remove_prefix(end + 1);
    } else {
      return {};
    }
  }
  if (words.size() == 2 && words[0] == "function") return words[1];
  return words.size() == 1 ? words[0] : std::string_view();
}

/// Reads a name among markers, and then an object.
class NamedCallReader final : public CallReader {
 public:
  explicit NamedCallReader(CallSink sink) : sink_(sink) {}

  bool read(char byte) override {
    if (arguments_) return arguments_->read(byte);
    if (byte != '{') {
      if (head_.size() == kLongestHead) return false;
      head_ += byte;
      // A tool without parameters may get no object.
      for (const std::string_view closer : sink_.plan().syntax.call_closers) {
        if (closer[0] != '<' || !head_.ends_with(closer) || sink_.find_tool(name()) == nullptr) {
          continue;
        }
        arguments_.emplace(sink_, name()).read('{');
        arguments_->read('}');
      }
      return true;
    }
    return !name().empty() && arguments_.emplace(sink_, name()).read(byte);
  }

  std::string finish(bool cut) override {
    if (!arguments_) return head_;
    arguments_->finish(cut);
    return {};
  }

 private:
  std::string_view name() const {
    const std::string_view word = name_in_head(head_);
    const bool prefixed =
        sink_.plan().syntax.form == CallForm::name_and_literal && word.starts_with("call:");
    return prefixed ? word.substr(word.find(':') + 1) : word;
  }

  CallSink sink_;
  std::string head_;
  std::optional<StreamedArguments> arguments_;
};

/// Reads `[NAME(KEY=VALUE, ...), ...]`. The parentheses may hold one object instead.
class PythonCallReader final : public CallReader {
 public:
  PythonCallReader(CallSink sink, bool marked) : sink_(sink), marked_(marked) {}

  bool read(char byte) override {
    if (std::exchange(at_first_argument_, false) && byte != '{') arguments_->read('(');
    if (arguments_ && arguments_->read(byte)) return true;
    if (ended_) return false;
    if (name_.empty() && (is_blank_byte(byte) || is_among(byte, "[,)]"))) {
      ended_ = byte == ']';
      if (!arguments_) lead_ += byte;
      return true;
    }
    if (byte != '(') {
      if (name_.size() == kLongestHead || is_blank_byte(byte) || is_among(byte, "\"<>[]{}")) {
        return false;
      }
      name_ += byte;
      return true;
    }
    if (name_.empty() || (!marked_ && sink_.find_tool(name_) == nullptr)) return false;
    arguments_.emplace(sink_, std::exchange(name_, {}));
    at_first_argument_ = true;
    return true;
  }

  std::string finish(bool cut) override {
    if (!arguments_) return lead_ + name_;
    if (at_first_argument_) arguments_->read('(');
    arguments_->finish(cut);
    return name_;
  }

 private:
  CallSink sink_;
  const bool marked_;
  std::string lead_;
  std::string name_;
  std::optional<StreamedArguments> arguments_;
  bool at_first_argument_ = false;
  bool ended_ = false;
};

}  // namespace

std::unique_ptr<CallReader> named_call_reader(CallSink sink) {
  return std::make_unique<NamedCallReader>(sink);
}

std::unique_ptr<CallReader> python_call_reader(CallSink sink, bool marked) {
  return std::make_unique<PythonCallReader>(sink, marked);
}

}  // namespace tokenmill
