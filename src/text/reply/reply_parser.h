#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/plan.h"

namespace tokenmill {

/// More of one tool call.
struct CallDelta {
  int index = 0;
  std::string name;  ///< In a call's first delta only.
  std::string arguments;

  bool operator==(const CallDelta&) const = default;
};

/// What some text adds to a reply. Each part is whole characters.
struct ReplyDelta {
  std::string reasoning;
  std::string content;
  std::vector<CallDelta> calls;  ///< At most one for each index.

  bool operator==(const ReplyDelta&) const = default;
};

class CallReader;

/// Splits a model's text into reasoning, content and tool calls. It reads a byte at a time, so how
/// the text is cut changes nothing, and it holds back only what could still be a marker. What
/// starts like a call but does not get as far as its arguments is content.
class ReplyParser {
 public:
  /// `plan` must outlive the parser.
  explicit ReplyParser(const ReplyPlan& plan);
  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;
  ~ReplyParser();

  /// `text` is whole characters. Adds to `delta`.
  void feed(std::string_view text, ReplyDelta& delta);

  /// Adds all that was held back.
  void finish(ReplyDelta& delta);

  /// There are calls, and the last is whole.
  bool made_calls() const { return calls_ > 0 && !call_open_; }

 private:
  friend class CallSink;
  enum class Phase : uint8_t { opening, reasoning, gap, leading, content, calls };

  void read(char byte);
  void read_opening(char byte);
  void read_reasoning(char byte);
  void read_gap(char byte);
  void read_leading(char byte);
  void read_content(char byte);
  void start_answer();
  void start_calls();
  void end_calls();
  void reread_held();
  void write(std::string_view text, std::string& part);

  const ReplyPlan& plan_;
  Phase phase_ = Phase::content;
  ReplyDelta* out_ = nullptr;  ///< During feed() and finish().
  std::string blanks_;         ///< Dropped if a marker follows.
  std::string held_;           ///< The start of a marker, or the opener of the calls in hand.
  bool drops_blanks_ = false;  ///< At the start of the reasoning, or after a call.
  bool seeks_calls_ = false;
  size_t gap_size_ = 0;
  std::unique_ptr<CallReader> reader_;
  int calls_ = 0;
  int calls_before_reader_ = 0;
  bool call_open_ = false;
};

}  // namespace tokenmill
