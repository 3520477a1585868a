#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/strings.h"
#include "text/reply/plan.h"

namespace tokenmill {

class ReplyParser;

/// Where a CallReader puts what it finds.
class CallSink {
 public:
  explicit CallSink(ReplyParser& parser) : parser_(parser) {}

  void begin(std::string_view name);
  void add_arguments(std::string_view json);
  void end();

 private:
  ReplyParser& parser_;
};

/// Reads the calls that follow an opener.
class CallReader {
 public:
  virtual ~CallReader() = default;

  /// False if the byte is no part of the calls, which have then ended.
  virtual bool read(char byte) = 0;

  /// Ends the reading, and returns what was read but became no part of a call.
  virtual std::string finish() = 0;
};

std::unique_ptr<CallReader> json_call_reader(const ReplyPlan& plan, CallSink sink);
std::unique_ptr<CallReader> named_call_reader(CallSink sink);
std::unique_ptr<CallReader> xml_call_reader(const ReplyPlan& plan, CallSink sink);

inline bool is_blank_byte(char byte) {
  return kBlankBytes.find(byte) != std::string_view::npos;
}

/// Follows the nesting of JSON text, without checking it.
class JsonNesting {
 public:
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
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace tokenmill
