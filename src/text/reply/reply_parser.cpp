#include "text/reply/reply_parser.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "text/reply/call_reader.h"

namespace tokenmill {
namespace {

/// At the start of a line, these may begin a call that lacks its marker.
constexpr auto kUnmarkedStarts =
    std::to_array<std::string_view>({"{", "[", "```", "<tools>", "<function_call>"});

bool is_one_of(std::string_view text, std::span<const std::string_view> markers) {
  return std::ranges::count(markers, text) > 0;
}

bool starts_one_of(std::string_view text, std::span<const std::string_view> markers) {
  return std::ranges::any_of(markers, [&](std::string_view marker) {
    return marker.size() > text.size() && marker.starts_with(text);
  });
}

/// The word after `label` in the header of a message in channels.
std::string_view header_field(std::string_view header, std::string_view label) {
  const size_t at = header.find(label);
  if (at == std::string::npos) return {};
  header.remove_prefix(at + label.size());
  return header.substr(0, header.find_first_of("< \n"));
}

}  // namespace

/// Text that is calls if nothing else follows it.
struct ReplyParser::Trial {
  explicit Trial(const ReplyPlan& plan) : parser(plan) {}

  /// No grammar has checked these calls, so they cannot be to a strict tool.
  bool holds() {
    for (; checked < found.calls.size(); ++checked) {
      const Tool* tool = parser.plan_.find_tool(found.calls[checked].name);
      if (tool == nullptr || tool->strict) return false;
    }
    return found.content.empty();
  }

  ReplyParser parser;
  ReplyDelta found;
  std::string text;
  size_t checked = 0;
};

ReplyParser::ReplyParser(const ReplyPlan& plan)
    : plan_(plan),
      may_try_(!plan.tools.empty() && !plan.content && !plan.must_call &&
               plan.syntax.form != CallForm::channels) {
  if (plan.reasoning == Reasoning::none) {
    start_answer();
  } else if (plan.reasoning == Reasoning::open) {
    phase_ = Phase::reasoning;
    drops_blanks_ = has_reasoned_ = true;
  } else {
    phase_ = plan.syntax.form == CallForm::channels ? Phase::header : Phase::opening;
  }
}

ReplyParser::~ReplyParser() = default;

void ReplyParser::feed(std::string_view text, ReplyDelta& delta) {
  out_ = &delta;
  for (const char byte : text) read(byte);
}

void ReplyParser::finish(ReplyDelta& delta, bool cut) {
  out_ = &delta;
  if (trial_) end_trial(cut);
  may_try_ = false;
  while (phase_ == Phase::calls) end_calls(cut);
  if (phase_ == Phase::header && held_.find_first_of("|=") != std::string::npos) return;
  const bool reasoning = phase_ == Phase::reasoning;
  write(std::exchange(held_, {}), reasoning ? delta.reasoning : delta.content);
  if (!reasoning && calls_ == 0) delta.content += std::exchange(blanks_, {});
}

void ReplyParser::read(char byte) {
  if (trial_) return read_on_trial({&byte, 1});
  switch (phase_) {
    case Phase::opening:
      return read_opening(byte);
    case Phase::reasoning:
      return read_reasoning(byte);
    case Phase::gap:
      return read_gap(byte);
    case Phase::leading:
      return read_leading(byte);
    case Phase::content:
      return read_content(byte);
    case Phase::header:
      return read_header(byte);
    case Phase::calls:
      if (reader_->read(byte)) return;
      end_calls(false);
      return read(byte);
  }
}

// Blanks wait for other text, as those before a marker are no part of anything.
void ReplyParser::write(std::string_view text, std::string& part) {
  for (const char byte : text) {
    if (is_blank_byte(byte)) {
      if (!drops_blanks_) blanks_ += byte;
      at_line_start_ = at_line_start_ || byte == '\n';
      continue;
    }
    part += blanks_;
    part += byte;
    blanks_.clear();
    drops_blanks_ = at_line_start_ = false;
  }
}

void ReplyParser::reread_held() {
  const std::string text = std::exchange(blanks_, {}) + std::exchange(held_, {});
  for (const char byte : text) read(byte);
}

void ReplyParser::read_opening(char byte) {
  // Under a constraint, what starts with another blank has been checked as the answer.
  const bool passes = held_.empty() && is_blank_byte(byte) &&
                      (!plan_.content || plan_.syntax.reasoning_lead.starts_with(blanks_ + byte));
  (passes ? blanks_ : held_) += byte;
  if (held_ == plan_.syntax.reasoning_opener) {
    blanks_.clear();
    held_.clear();
    drops_blanks_ = has_reasoned_ = true;
    phase_ = Phase::reasoning;
  } else if (!plan_.syntax.reasoning_opener.starts_with(held_)) {
    start_answer();
    reread_held();
  }
}

void ReplyParser::read_reasoning(char byte) {
  const std::string_view closer = plan_.syntax.reasoning_closer;
  const std::span openers(plan_.syntax.call_openers.data(),
                          may_try_ ? plan_.syntax.call_openers.size() : 0);
  for (held_ += byte; !closer.starts_with(held_); held_.erase(0, 1)) {
    if (is_one_of(held_, openers)) return start_trial(true);
    if (starts_one_of(held_, openers)) return;
    write(held_.substr(0, 1), out_->reasoning);
  }
  if (held_ != closer) return;
  blanks_.clear();
  held_.clear();
  drops_blanks_ = false;
  phase_ = plan_.syntax.form == CallForm::channels ? Phase::header : Phase::gap;
}

void ReplyParser::read_gap(char byte) {
  // Under a constraint, further blanks are the content's own.
  const bool full = plan_.content && gap_size_++ == plan_.syntax.reasoning_gap.size();
  if (is_blank_byte(byte) && !full) return;
  start_answer();
  read(byte);
}

// Calls without a marker, or beside constrained content that may quote one, can only come first.
void ReplyParser::start_answer() {
  const bool only_first = plan_.syntax.form == CallForm::bare_json || plan_.content;
  const bool has_markers = !plan_.tools.empty() || plan_.syntax.form == CallForm::channels;
  seeks_calls_ = has_markers && !only_first;
  at_line_start_ = true;
  phase_ = !plan_.tools.empty() && only_first ? Phase::leading : Phase::content;
}

void ReplyParser::read_leading(char byte) {
  const bool bare = plan_.syntax.form == CallForm::bare_json;
  if (held_.empty() && is_blank_byte(byte)) {
    blanks_ += byte;
  } else if (held_.empty() && bare && byte == '{') {
    start_calls(false);
    read(byte);
  } else if (held_ += byte; is_one_of(held_, plan_.syntax.call_openers)) {
    seeks_calls_ = !bare;
    start_calls(!bare);
  } else if (!starts_one_of(held_, plan_.syntax.call_openers)) {
    phase_ = Phase::content;
    reread_held();
  }
}

void ReplyParser::read_content(char byte) {
  using Some = std::span<const std::string_view>;
  const ReplySyntax& syntax = plan_.syntax;
  const Some openers = seeks_calls_ ? syntax.call_openers : Some();
  const Some closers = calls_ > 0 ? syntax.call_closers : Some();
  const Some tags = has_reasoned_ && !plan_.content ? syntax.answer_tags : Some();
  if (openers.empty() && tags.empty() && calls_ == 0 && !may_try_) {
    out_->content += std::exchange(blanks_, {}) + std::exchange(held_, {});
    out_->content += byte;
    return;
  }
  for (held_ += byte; !held_.empty(); held_.erase(0, 1)) {
    if (is_one_of(held_, openers)) return start_calls(true);
    if (is_one_of(held_, closers) || is_one_of(held_, tags)) return held_.clear();
    const Some starts = may_try_ && at_line_start_ ? kUnmarkedStarts : Some();
    for (const Some markers : {openers, closers, tags, starts}) {
      if (starts_one_of(held_, markers)) return;
    }
    for (const std::string_view start : starts) {
      if (held_.starts_with(start)) return start_trial(false);
    }
    write(held_.substr(0, 1), out_->content);
  }
}

void ReplyParser::read_header(char byte) {
  constexpr size_t kLongestHeader = 512;
  held_ += byte;
  if (held_.ends_with(ReplySyntax::kMessageMarker)) return start_message();
  const std::string_view start = trimmed(held_).substr(0, 3);
  if (held_.size() < kLongestHeader &&
      (start == "<" || start.starts_with("<|") || std::string_view("to=").starts_with(start))) {
    return;
  }
  seeks_calls_ = !plan_.content;
  phase_ = Phase::content;
  write(std::exchange(held_, {}), out_->content);
}

void ReplyParser::start_message() {
  const std::string header = std::exchange(held_, {});
  const std::string_view recipient = header_field(header, "to=");
  seeks_calls_ = !plan_.content;
  blanks_.clear();
  if (!recipient.empty() && recipient != "assistant" && !plan_.tools.empty()) {
    phase_ = Phase::calls;
    calls_before_reader_ = calls_;
    reader_ = named_call_reader(CallSink(*this));
    for (const char byte : recipient) reader_->read(byte);
    reader_->read(' ');
    return;
  }
  const bool reasons = header.find("<|channel|>analysis") != std::string::npos;
  phase_ = reasons ? Phase::reasoning : Phase::content;
  if (std::exchange(reasons ? has_reasoned_ : has_answered_, true)) blanks_ = "\n\n";
  drops_blanks_ = reasons || !blanks_.empty();
}

void ReplyParser::start_calls(bool marked) {
  if (plan_.syntax.form == CallForm::channels) {
    blanks_.clear();
    phase_ = Phase::header;
    return;
  }
  phase_ = Phase::calls;
  calls_before_reader_ = calls_;
  if (held_ != ReplySyntax::kFunctionOpener) {
    reader_ = call_reader(CallSink(*this), marked);
    return;
  }
  reader_ = xml_call_reader(CallSink(*this), false);
  for (const char byte : std::exchange(held_, {})) reader_->read(byte);
}

void ReplyParser::end_calls(bool cut) {
  const std::string unused = std::exchange(reader_, nullptr)->finish(cut);
  const std::string opener = std::exchange(held_, {});
  phase_ = Phase::content;
  if (calls_ == calls_before_reader_) {
    write(opener + unused, out_->content);
    return;
  }
  // Text after a call runs on from the text before it, with the blanks that ended that.
  drops_blanks_ = true;
  at_line_start_ = false;
  for (const char byte : unused) read(byte);
}

void ReplyParser::start_trial(bool marked) {
  trial_ = std::make_unique<Trial>(plan_);
  ReplyParser& parser = trial_->parser;
  parser.may_try_ = false;
  parser.start_answer();
  if (!marked) parser.start_calls(false);
  // At once, since a part that was rejected could be held and tried again.
  read_on_trial(std::exchange(held_, {}));
}

void ReplyParser::read_on_trial(std::string_view text) {
  trial_->text += text;
  trial_->parser.feed(text, trial_->found);
  const bool closed = in_reasoning() && trial_->text.ends_with(plan_.syntax.reasoning_closer);
  if (closed || !trial_->holds()) reject_trial();
}

// No trial starts within the text, so each byte is read at most twice.
void ReplyParser::reject_trial() {
  const std::unique_ptr<Trial> trial = std::move(trial_);
  may_try_ = false;
  for (const char byte : trial->text) read(byte);
  may_try_ = true;
}

void ReplyParser::end_trial(bool cut) {
  trial_->parser.finish(trial_->found, cut);
  if (cut || !trial_->parser.made_calls() || !trial_->holds()) return reject_trial();
  const std::unique_ptr<Trial> trial = std::move(trial_);
  CallSink sink(*this);
  for (const CallDelta& call : trial->found.calls) {
    sink.begin(call.name);
    sink.add_arguments(call.arguments);
    sink.end();
  }
}

}  // namespace tokenmill
