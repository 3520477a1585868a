#include "cli/chat/printed_answer.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <span>
#include <utility>

#include "base/error.h"
#include "cli/chat/notes.h"
#include "cli/chat/printable.h"
#include "cli/draft_report.h"
#include "cli/settings/names.h"
#include "engine/text_stream.h"
#include "text/reply/reply_parser.h"

namespace tokenmill {
namespace {

/// The speeds of one answer, for its closing line.
class AnswerClock {
 public:
  void add(const GenerationUpdate& update) {
    if (update.tokens.empty()) return;
    if (tokens_ == 0) first_ = update.tokens.front().time;
    last_ = update.tokens.back().time;
    tokens_ += update.tokens.size();
    cached_ = update.cached_tokens;
    drafts_ = update.drafts;
  }

  std::string summary(size_t prompt_tokens) const {
    std::string line = fmt::format("prompt: {} tokens", prompt_tokens);
    if (cached_ > 0) line += fmt::format(" ({} cached)", cached_);
    if (tokens_ > 0) line += speed(prompt_tokens - cached_, first_ - start_);
    line += fmt::format("; output: {} tokens", tokens_);
    if (tokens_ > 1) line += speed(tokens_ - 1, last_ - first_);
    if (drafts_.draft_tokens > 0) line += "; " + describe_drafts(drafts_);
    return line;
  }

 private:
  static std::string speed(size_t tokens, std::chrono::duration<double> time) {
    return fmt::format(" at {:.1f} tokens/s", static_cast<double>(tokens) / time.count());
  }

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point first_;
  std::chrono::steady_clock::time_point last_;
  size_t tokens_ = 0;
  size_t cached_ = 0;
  DraftCounts drafts_;
};

void show_answer_text(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output");
  }
}

GenerationUpdate next_update(Generation& generation, TerminalSignals* signals) {
  if (signals == nullptr) return generation.wait();
  while (true) {
    const bool interrupted = signals->take(SIGINT);
    GenerationUpdate update = generation.take();
    if (interrupted && !update.finish) update.finish = FinishReason::cancelled;
    if (!update.tokens.empty() || update.finish) return update;
    signals->wait();
  }
}

/// A template may open the reasoning for the model.
ReplyPlan reasoning_plan(const Runtime& runtime, std::span<const TokenId> prompt) {
  constexpr size_t kTokensOfOpener = 8;
  ReplyPlan plan;
  if (runtime.chat_template() == nullptr) return plan;
  plan.syntax = ReplySyntax::of_template(runtime.chat_template()->source());
  if (plan.syntax.reasoning_opener.empty()) return plan;
  const std::string ending =
      runtime.tokenizer().decode(prompt.last(std::min(prompt.size(), kTokensOfOpener)), false);
  const bool open = trimmed(ending).ends_with(plan.syntax.reasoning_opener);
  plan.reasoning = open ? Reasoning::open : Reasoning::possible;
  return plan;
}

}  // namespace

PrintedAnswer print_answer(Runtime& runtime, Request request, TerminalSignals* signals) {
  const bool on_terminal = signals != nullptr || isatty(STDOUT_FILENO) != 0;
  const size_t prompt_tokens = request.prompt.size();
  const ReplyPlan plan = signals != nullptr ? reasoning_plan(runtime, request.prompt) : ReplyPlan();
  ReplyParser parser(plan);
  TextOptions options{.continues_prompt = runtime.chat_template() == nullptr};
  if (plan.needs_parser()) options.kept_tokens = plan.syntax.special_tokens(runtime.tokenizer());
  TextStream stream(runtime.tokenizer(), options);
  AnswerClock clock;
  std::function<void()> wake;
  if (signals != nullptr) wake = [signals] { signals->wake(); };
  const auto generation = runtime.engine().submit(std::move(request), wake);

  PrintedAnswer answer;
  GenerationUpdate update;
  bool reasoned = false;
  while (!stream.finished()) {
    update = next_update(*generation, signals);
    clock.add(update);
    ReplyDelta delta;
    parser.feed(stream.feed(update).text, delta);
    if (stream.finished()) parser.finish(delta);
    if (!delta.reasoning.empty()) {
      print_aside(delta.reasoning);
      reasoned = true;
    }
    if (reasoned && answer.text.empty() && !delta.content.empty()) fmt::print(stderr, "\n\n");
    show_answer_text(on_terminal ? printable_text(delta.content) : delta.content);
    answer.text += delta.content;
  }
  show_answer_text("\n");
  if (update.finish == FinishReason::error) fail("{}", update.error);
  answer.summary = clock.summary(prompt_tokens);
  if (update.finish == FinishReason::length) answer.summary += "; cut at the length limit";
  if (update.finish == FinishReason::cancelled) answer.summary += "; stopped";
  return answer;
}

}  // namespace tokenmill
