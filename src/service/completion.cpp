#include "service/completion.h"

#include <algorithm>

#include "engine/guide.h"

namespace tokenmill {
namespace {

/// One poll stops after about this many tokens and alternatives, to give other requests a turn.
constexpr size_t kWorkPerPoll = 4096;

class Completion final : public Stream<Event> {
 public:
  Completion(Call& call, PreparedCompletion prepared, std::unique_ptr<Admission::Ticket> ticket,
             Generations generations)
      : call_(call.shared_from_this()),
        record_(*call.completion),
        request_(std::make_shared<PreparedCompletion>(std::move(prepared))),
        params_(request_->params),
        metrics_(request_->model->metrics),
        ticket_(std::move(ticket)),
        unfinished_(request_->choices()) {
    record_.model = request_->model_name;
    record_.usage.prompt = request_->prompt_tokens;
    choices_.reserve(unfinished_);
    for (auto& generation : generations) {
      Choice choice{static_cast<int>(choices_.size()), std::move(generation),
                    TextStream(request_->model->runtime().tokenizer(), params_.text)};
      choice.times.arrival = call.arrival;
      if (params_.reply.needs_parser())
        choice.parser = std::make_unique<ReplyParser>(params_.reply);
      choices_.push_back(std::move(choice));
    }
    if (call.records_outputs) record_.outputs.resize(choices_.size());
  }

  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;

  ~Completion() override {
    for (Choice& choice : choices_) {
      if (choice.generation) retire(choice, FinishReason::cancelled);
    }
  }

  bool poll(std::vector<Event>& out) override {
    if (!std::exchange(started_, true)) out.emplace_back(Started{request_});
    const int64_t tokens_before = record_.usage.output;
    size_t work = 0;
    for (size_t seen = 0; seen < choices_.size() && work < kWorkPerPoll; ++seen) {
      Choice& choice = choices_[next_choice_++ % choices_.size()];
      if (!choice.generation) continue;
      GenerationUpdate update = choice.generation->take();
      work += (update.tokens.size() + update.prompt_scores.size()) *
              (1 + params_.sampling.logprobs.value_or(0));
      apply(choice, std::move(update), out);
    }
    ticket_->charge_tokens(record_.usage.output - tokens_before, steady_now());
    total_work_ += work;
    if (params_.held_whole) check_reply_size(total_work_);
    if (work >= kWorkPerPoll) call_->wake();
    return unfinished_ == 0;
  }

 private:
  struct Choice {
    int index;
    std::unique_ptr<Generation> generation;  ///< Null once the choice has ended.
    TextStream text;
    std::unique_ptr<ReplyParser> parser;  ///< Null if all text is content.
    SequenceTimes times;
    std::vector<ScoredToken> prompt_scores;
    bool prompt_read = false;
  };

  void apply(Choice& choice, GenerationUpdate update, std::vector<Event>& out) {
    choice.times.scheduled = update.first_scheduled;
    if (!record_.scheduled) record_.scheduled = update.first_scheduled;
    if (update.finish == FinishReason::error || update.finish == FinishReason::cancelled) {
      retire(choice, FinishReason::error);
      if (Guide::blames_grammar(update.error)) fail<UsageError>("{}", update.error);
      fail("generation failed: {}", update.error.empty() ? "it was cancelled" : update.error);
    }
    if (!update.prompt_scores.empty()) choice.prompt_scores = std::move(update.prompt_scores);
    if (update.tokens.empty() && !update.finish) return;
    record_.drafts = update.drafts;

    for (size_t next = 0; choice.generation && (next == 0 || next < update.tokens.size()); ++next) {
      GenerationUpdate step;
      if (next < update.tokens.size()) step.tokens.push_back(std::move(update.tokens[next]));
      if (next + 1 >= update.tokens.size()) step.finish = update.finish;
      Delta delta{.choice = choice.index, .first = !std::exchange(choice.prompt_read, true)};
      if (delta.first) add_prompt(choice, update.cached_tokens, delta);
      add_step(choice, std::move(step), delta);
      if (delta.finish) retire(choice, *delta.finish);
      delta.usage = record_.usage;
      out.emplace_back(std::move(delta));
    }
  }

  void add_prompt(Choice& choice, int cached_tokens, Delta& delta) {
    const EncodedPrompt& prompt = request_->prompt_of(choice.index);
    delta.parts.content = prompt.echo;
    delta.prompt_scores = std::exchange(choice.prompt_scores, {});
    if (choice.index % params_.n != 0) return;
    record_.usage.cached += cached_tokens;
    metrics_.count_prompt(std::ssize(prompt.tokens));
  }

  void add_step(Choice& choice, GenerationUpdate step, Delta& delta) {
    const TextDelta text = choice.text.feed(step);
    bool reasons = false;
    if (!choice.parser) {
      delta.parts.content += text.text;
    } else {
      const bool was_reasoning = choice.parser->in_reasoning();
      choice.parser->feed(text.text, delta.parts);
      reasons = (was_reasoning && choice.parser->in_reasoning()) || !delta.parts.reasoning.empty();
      const bool cut = text.finish != FinishReason::stop || choice.text.matched_stop();
      if (text.finish) choice.parser->finish(delta.parts, cut);
      delta.made_calls = choice.parser->made_calls();
    }
    delta.finish = text.finish;
    if (call_->records_outputs) record_.outputs[choice.index] += text.text;
    if (choice.text.matched_stop()) delta.stop_reason = *choice.text.matched_stop();
    if (text.tokens == 0) return;

    const ScoredToken& token = delta.token.emplace(std::move(step.tokens.front()));
    ++record_.usage.output;
    if (reasons) ++record_.usage.reasoning;
    if (!record_.first_token) record_.first_token = token.time;
    metrics_.count_token(choice.times, token.time);
    if (text.finish == FinishReason::stop &&
        std::ranges::count(params_.sampling.stop_token_ids, token.token) > 0) {
      delta.stop_reason = token.token;
    }
  }

  void retire(Choice& choice, FinishReason reason) {
    choice.generation.reset();
    --unfinished_;
    ticket_->release(1);
    record_.finish = reason;
    metrics_.count_finish(reason, choice.times,
                          std::ssize(request_->prompt_of(choice.index).tokens),
                          choice.text.token_count());
  }

  const std::shared_ptr<Call> call_;
  CompletionRecord& record_;
  const std::shared_ptr<const PreparedCompletion> request_;
  const CompletionParams& params_;
  ModelMetrics& metrics_;
  std::unique_ptr<Admission::Ticket> ticket_;
  int unfinished_;
  std::vector<Choice> choices_;
  size_t next_choice_ = 0;
  size_t total_work_ = 0;
  bool started_ = false;
};

}  // namespace

StreamPtr<Event> completion_events(Call& call, PreparedCompletion prepared,
                                   std::unique_ptr<Admission::Ticket> ticket,
                                   Generations generations) {
  return std::make_unique<Completion>(call, std::move(prepared), std::move(ticket),
                                      std::move(generations));
}

StreamPtr<Event> start_completion(Admission& admission, Call& call, PreparedCompletion prepared,
                                  std::unique_ptr<Admission::Ticket> ticket) {
  Generations generations = prepared.submit(admission, call);
  return completion_events(call, std::move(prepared), std::move(ticket), std::move(generations));
}

}  // namespace tokenmill
