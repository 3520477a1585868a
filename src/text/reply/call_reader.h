#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "text/reply/literal_reader.h"
#include "text/reply/plan.h"

namespace tokenmill {

class ReplyParser;

/// Where a CallReader puts what it finds.
class CallSink {
 public:
  explicit CallSink(ReplyParser& parser) : parser_(&parser) {}

  const ReplyPlan& plan() const;

  /// The tool that a model means by `name`, or null.
  const Tool* find_tool(std::string_view name) const;

  /// Returns the types of the call's arguments.
  const ValueTypes& begin(std::string_view name);
  void add_arguments(std::string_view json);
  void end();

 private:
  ReplyParser* parser_;
};

/// Reads the calls that follow an opener.
class CallReader {
 public:
  virtual ~CallReader() = default;

  /// False if the byte is no part of the calls, which have then ended.
  virtual bool read(char byte) = 0;

  /// Ends the reading, and returns what was read but became no part of a call. Unless the text was
  /// `cut`, a call that only lacks its closing brackets or tags gets them.
  virtual std::string finish(bool cut) = 0;
};

/// Streams one call's arguments, which are a literal, into a sink.
class StreamedArguments {
 public:
  /// Begins the call.
  StreamedArguments(CallSink sink, std::string_view name);

  bool ended() const { return reader_.ended(); }

  /// As CallReader's.
  bool read(char byte);
  void finish(bool cut);

 private:
  void pass_on();

  CallSink sink_;
  LiteralReader reader_;
};

/// Tells from the calls' first bytes which of the readers below they need, as models mix forms.
/// Calls that are not `marked` by an opener count only if they name a tool.
std::unique_ptr<CallReader> call_reader(CallSink sink, bool marked);

std::unique_ptr<CallReader> json_call_reader(CallSink sink, bool marked);
std::unique_ptr<CallReader> named_call_reader(CallSink sink);
std::unique_ptr<CallReader> python_call_reader(CallSink sink, bool marked);
std::unique_ptr<CallReader> xml_call_reader(CallSink sink, bool marked);
std::unique_ptr<CallReader> pairs_call_reader(CallSink sink);

}  // namespace tokenmill
