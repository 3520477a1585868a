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
/// starts like a call but does not get as far as its arguments is content. A call in the
/// reasoning, or in JSON without a marker, is held back, and counts only if the reply ends on it.
class ReplyParser {
 public:
  /// `plan` must outlive the parser.
  explicit ReplyParser(const ReplyPlan& plan);
  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;
  ~ReplyParser();

  /// `text` is whole characters. Adds to `delta`.
  void feed(std::string_view text, ReplyDelta& delta);

  /// Adds all that was held back. The text was `cut` unless the model ended it.
  void finish(ReplyDelta& delta, bool cut = false);

  bool in_reasoning() const { return phase_ == Phase::reasoning; }

  /// There are calls, and the last is whole.
  bool made_calls() const { return calls_ > 0 && !call_open_; }

 private:
  friend class CallSink;
  enum class Phase : uint8_t { opening, reasoning, gap, leading, content, calls, header };
  struct Trial;

  void read(char byte);
  void read_opening(char byte);
  void read_reasoning(char byte);
  void read_gap(char byte);
  void read_leading(char byte);
  void read_content(char byte);
  void read_header(char byte);
  void read_on_trial(std::string_view text);
  void start_answer();
  void start_message();
  void start_calls(bool marked);
  void end_calls(bool cut);
  void start_trial(bool marked);
  void end_trial(bool cut);
  void reject_trial();
  void reread_held();
  void write(std::string_view text, std::string& part);

  const ReplyPlan& plan_;
  Phase phase_ = Phase::content;
  ReplyDelta* out_ = nullptr;  ///< During feed() and finish().
  std::string blanks_;         ///< Dropped if a marker follows.
  std::string held_;           ///< The start of a marker, or the opener of the calls in hand.
  bool drops_blanks_ = false;  ///< At the start of the reasoning, or after a call.
  bool seeks_calls_ = false;
  bool may_try_ = false;  ///< Whether a trial may start.
  bool at_line_start_ = true;
  bool has_reasoned_ = false;
  bool has_answered_ = false;  ///< In an earlier message of CallForm::channels.
  std::unique_ptr<Trial> trial_;
  size_t gap_size_ = 0;
  std::unique_ptr<CallReader> reader_;
  int calls_ = 0;
  int calls_before_reader_ = 0;
  bool call_open_ = false;
};

}  // namespace tokenmill
