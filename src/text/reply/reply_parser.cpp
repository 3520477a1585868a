#include "text/reply/reply_parser.h"

#include <utility>

#include "text/reply/call_reader.h"

namespace tokenmill {

void CallSink::begin(std::string_view name) {
  const int index = parser_.calls_++;
  if (index > 0 && !parser_.plan_.parallel_calls) return;
  parser_.call_open_ = true;
  parser_.out_->calls.push_back({index, std::string(name)});
}

void CallSink::add_arguments(std::string_view json) {
  const int index = parser_.calls_ - 1;
  if (json.empty() || (index > 0 && !parser_.plan_.parallel_calls)) return;
  std::vector<CallDelta>& calls = parser_.out_->calls;
  if (calls.empty() || calls.back().index != index) calls.push_back({index});
  calls.back().arguments += json;
}

void CallSink::end() {
  parser_.call_open_ = false;
}

ReplyParser::ReplyParser(const ReplyPlan& plan) : plan_(plan) {
  if (plan.reasoning == Reasoning::none) {
    start_answer();
  } else {
    phase_ = plan.reasoning == Reasoning::open ? Phase::reasoning : Phase::opening;
    drops_blanks_ = phase_ == Phase::reasoning;
  }
}

ReplyParser::~ReplyParser() = default;

void ReplyParser::feed(std::string_view text, ReplyDelta& delta) {
  out_ = &delta;
  for (const char byte : text) read(byte);
}

void ReplyParser::finish(ReplyDelta& delta) {
  out_ = &delta;
  while (phase_ == Phase::calls) end_calls();
  const bool reasoning = phase_ == Phase::reasoning;
  write(std::exchange(held_, {}), reasoning ? delta.reasoning : delta.content);
  if (!reasoning && calls_ == 0) delta.content += std::exchange(blanks_, {});
}

void ReplyParser::read(char byte) {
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
    case Phase::calls:
      if (reader_->read(byte)) return;
      end_calls();
      return read(byte);
  }
}

// Blanks wait for other text, as those before a marker are no part of anything.
void ReplyParser::write(std::string_view text, std::string& part) {
  for (const char byte : text) {
    if (is_blank_byte(byte)) {
      if (!drops_blanks_) blanks_ += byte;
      continue;
    }
    part += blanks_;
    part += byte;
    blanks_.clear();
    drops_blanks_ = false;
  }
}

void ReplyParser::reread_held() {
  const std::string text = std::exchange(blanks_, {}) + std::exchange(held_, {});
  for (const char byte : text) read(byte);
}

void ReplyParser::read_opening(char byte) {
  // Under a constraint, what starts with a blank has been checked as the answer.
  const bool passes = held_.empty() && is_blank_byte(byte) && !plan_.content;
  (passes ? blanks_ : held_) += byte;
  if (held_ == plan_.syntax.reasoning_opener) {
    blanks_.clear();
    held_.clear();
    drops_blanks_ = true;
    phase_ = Phase::reasoning;
  } else if (!plan_.syntax.reasoning_opener.starts_with(held_)) {
    start_answer();
    reread_held();
  }
}

void ReplyParser::read_reasoning(char byte) {
  const std::string_view closer = plan_.syntax.reasoning_closer;
  for (held_ += byte; !closer.starts_with(held_); held_.erase(0, 1)) {
    write(held_.substr(0, 1), out_->reasoning);
  }
  if (held_ != closer) return;
  blanks_.clear();
  held_.clear();
  drops_blanks_ = false;
  phase_ = Phase::gap;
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
  seeks_calls_ = !plan_.tools.empty() && !only_first;
  phase_ = !plan_.tools.empty() && only_first ? Phase::leading : Phase::content;
}

void ReplyParser::read_leading(char byte) {
  const bool bare = plan_.syntax.form == CallForm::bare_json;
  if (held_.empty() && is_blank_byte(byte)) {
    blanks_ += byte;
  } else if (held_.empty() && bare && byte == '{') {
    start_calls();
    read(byte);
  } else if (held_ += byte; held_ == plan_.syntax.call_opener) {
    seeks_calls_ = !bare;
    start_calls();
  } else if (!plan_.syntax.call_opener.starts_with(held_)) {
    phase_ = Phase::content;
    reread_held();
  }
}

void ReplyParser::read_content(char byte) {
  if (!seeks_calls_ && calls_ == 0) {
    out_->content += std::exchange(blanks_, {});
    out_->content += byte;
    return;
  }
  const std::string_view opener = seeks_calls_ ? plan_.syntax.call_opener : "";
  const std::string_view closer = calls_ > 0 ? plan_.syntax.call_closer : "";
  for (held_ += byte; !opener.starts_with(held_) && !closer.starts_with(held_); held_.erase(0, 1)) {
    write(held_.substr(0, 1), out_->content);
  }
  if (held_.empty()) return;
  if (held_ == opener) start_calls();
  if (held_ == closer) held_.clear();
}

void ReplyParser::start_calls() {
  phase_ = Phase::calls;
  calls_before_reader_ = calls_;
  const CallSink sink(*this);
  switch (plan_.syntax.form) {
    case CallForm::tagged_xml:
      reader_ = xml_call_reader(plan_, sink);
      break;
    case CallForm::name_and_json:
      reader_ = named_call_reader(sink);
      break;
    default:
      reader_ = json_call_reader(plan_, sink);
  }
}

void ReplyParser::end_calls() {
  const std::string unused = std::exchange(reader_, nullptr)->finish();
  const std::string opener = std::exchange(held_, {});
  phase_ = Phase::content;
  if (calls_ == calls_before_reader_) {
    write(opener + unused, out_->content);
    return;
  }
  // Text after a call runs on from the text before it, with the blanks that ended that.
  drops_blanks_ = true;
  for (const char byte : unused) read(byte);
}

}  // namespace tokenmill
