#include "cli/chat/printed_answer.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <utility>

#include "base/error.h"
#include "cli/chat/notes.h"
#include "cli/chat/printable.h"
#include "tools/bench/draft_report.h"

namespace tokenmill {
namespace {

std::string speed_note(int64_t tokens, Instant start, Instant end) {
  return fmt::format(" at {:.1f} tokens/s",
                     static_cast<double>(tokens) / seconds_between(start, end));
}

std::string answer_summary(const CompletionRecord& record, Instant start, Instant last_token) {
  const TokenUsage& usage = record.usage;
  std::string line = fmt::format("prompt: {} tokens", usage.prompt);
  if (usage.cached > 0) line += fmt::format(" ({} cached)", usage.cached);
  if (usage.output > 0) line += speed_note(usage.prompt - usage.cached, start, *record.first_token);
  line += fmt::format("; output: {} tokens", usage.output);
  if (usage.output > 1) line += speed_note(usage.output - 1, *record.first_token, last_token);
  if (record.drafts.draft_tokens > 0) line += "; " + describe_drafts(record.drafts);
  if (record.finish == FinishReason::length) line += "; cut at the length limit";
  if (record.finish == FinishReason::cancelled) line += "; stopped";
  return line;
}

void show_answer_text(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output");
  }
}

StreamPtr<Event> submit_question(Service& service, CompletionRequest request, Call& call) {
  try {
    return service.submit(std::move(request), call);
  } catch (const ApiError& error) {
    throw UsageError(error.what());
  }
}

}  // namespace

PrintedAnswer print_answer(Service& service, CompletionRequest request, TerminalSignals* signals) {
  const bool on_terminal = signals != nullptr || isatty(STDOUT_FILENO) != 0;
  request.params.splits_reasoning = signals != nullptr;
  std::atomic<bool> woken = false;
  const auto call = std::make_shared<Call>("", [&] {
    if (signals != nullptr) signals->wake();
    woken = true;
    woken.notify_one();
  });
  StreamPtr<Event> stream = submit_question(service, std::move(request), *call);
  const Instant start = steady_now();

  PrintedAnswer answer;
  Instant last_token;
  bool reasoned = false;
  while (true) {
    const bool interrupted = signals != nullptr && signals->take(SIGINT);
    std::vector<Event> events;
    const bool last = stream->poll(events);
    for (const Event& event : events) {
      const Delta* delta = std::get_if<Delta>(&event);
      if (delta == nullptr) continue;
      const ReplyDelta& parts = delta->parts;
      if (delta->token) last_token = delta->token->time;
      if (!parts.reasoning.empty()) {
        print_aside(parts.reasoning);
        reasoned = true;
      }
      if (reasoned && answer.text.empty() && !parts.content.empty()) fmt::print(stderr, "\n\n");
      show_answer_text(on_terminal ? printable_text(parts.content) : parts.content);
      answer.text += parts.content;
    }
    if (last || interrupted) break;
    if (signals != nullptr) {
      signals->wait();
    } else {
      woken.wait(false);
      woken = false;
    }
  }
  stream.reset();
  show_answer_text("\n");
  answer.summary = answer_summary(*call->completion, start, last_token);
  return answer;
}

}  // namespace tokenmill
