#include "server/cascade.h"

#include <algorithm>
#include <utility>

#include "server/completion.h"
#include "server/held_generation.h"
#include "text/vocabulary_difference.h"

namespace tokenmill {
namespace {

/// A model's reading of the request, and its places in that model's queue.
struct Candidate {
  PreparedCompletion prepared;
  std::unique_ptr<Admission::Ticket> ticket;
};

void note_outcome(Metrics& metrics, CompletionRecord& record, CascadeOutcome outcome) {
  record.cascade_outcome = kCascadeOutcomeNames.at(static_cast<size_t>(outcome));
  metrics.count_cascade(record.cascade, record.cascade_outcome, 1);
}

/// Runs the small model with its output held back, and then acts as the chosen model's answer.
class CascadeAnswer final : public Answer {
 public:
  CascadeAnswer(Metrics& metrics, Call& call, const CascadeOptions& options, Candidate small,
                Candidate large)
      : metrics_(metrics),
        call_(call),
        threshold_(options.threshold),
        stream_(small.prepared.params.stream),
        small_(std::move(small)),
        large_(std::make_shared<Candidate>(std::move(large))) {
    PreparedCompletion& prepared = small_->prepared;
    call_.completion->usage.prompt = prepared.prompt_tokens;
    // Only the engine sees this: the reply goes by `params`.
    for (EncodedPrompt& prompt : prepared.prompts) {
      prompt.sampling.logprobs = std::max(1, prompt.sampling.logprobs.value_or(0));
    }
    for (auto& generation : prepared.submit(call_)) {
      choices_.push_back(std::make_unique<HeldGeneration>(std::move(generation),
                                                          prepared.model->runtime.tokenizer(),
                                                          prepared.params, options.opening_tokens));
    }
  }
  CascadeAnswer(const CascadeAnswer&) = delete;
  CascadeAnswer& operator=(const CascadeAnswer&) = delete;

  ~CascadeAnswer() override {
    if (choices_.empty()) return;
    CompletionRecord& record = *call_.completion;
    record.finish = FinishReason::cancelled;
    record.usage.output = discard_choices(true);
    small_->ticket->charge_tokens(record.usage.output, steady_now());
  }

  // A stream's head names no model, and once it is out, comments can keep the connection alive.
  std::optional<HttpReply> poll_reply() override {
    if (stream_) return event_stream_reply();
    return choose() ? chosen_->poll_reply() : std::nullopt;
  }

  bool poll_events(std::string& out) override { return choose() && chosen_->poll_events(out); }

 private:
  /// True once a model is chosen.
  bool choose() {
    if (chosen_) return true;
    const std::optional<CascadeOutcome> outcome = judge();
    if (!outcome) return false;
    note_outcome(metrics_, *call_.completion, *outcome);
    chosen_ = outcome == CascadeOutcome::confident ? keep_small() : escalate();
    small_.reset();
    large_.reset();
    return true;
  }

  std::optional<CascadeOutcome> judge() {
    bool settled = true;
    for (const auto& choice : choices_) {
      choice->watch();
      if (choice->held().finish == FinishReason::error) return CascadeOutcome::unfit;
      if (choice->confidence().under(threshold_)) return CascadeOutcome::unsure;
      settled = settled && choice->confidence().settled();
    }
    return settled ? std::optional(CascadeOutcome::confident) : std::nullopt;
  }

  std::unique_ptr<Answer> keep_small() {
    Generations generations;
    for (auto& choice : std::exchange(choices_, {})) generations.push_back(std::move(choice));
    return completion_answer(call_, std::move(small_->prepared), std::move(small_->ticket),
                             std::move(generations));
  }

  std::unique_ptr<Answer> escalate() {
    discard_choices(false);
    large_->ticket->charge_tokens(large_->prepared.prompt_tokens - small_->prepared.prompt_tokens,
                                  steady_now());
    // Submitting copies every prompt, which is too much work for the connections' thread.
    const auto start = [call = call_.shared_from_this(), large = large_] {
      return start_completion(*call, std::move(large->prepared), std::move(large->ticket));
    };
    return deferred_answer(call_.queue, start, call_.wake);
  }

  /// Stops the small model, puts its work in its metrics, and returns how many tokens it made.
  int64_t discard_choices(bool client_left) {
    const PreparedCompletion& prepared = small_->prepared;
    ModelMetrics& metrics = prepared.model->metrics;
    int64_t made = 0;
    for (size_t index = 0; index < choices_.size(); ++index) {
      const GenerationUpdate& held = choices_[index]->held();
      const int64_t prompt_tokens = std::ssize(prepared.prompts[index / prepared.params.n].tokens);
      SequenceTimes times{.arrival = call_.arrival, .scheduled = held.first_scheduled};
      if (!held.tokens.empty() && index % prepared.params.n == 0) {
        metrics.count_prompt(prompt_tokens);
      }
      for (const ScoredToken& token : held.tokens) metrics.count_token(times, token.time);
      if (client_left || held.finish == FinishReason::error) {
        metrics.count_finish(client_left ? FinishReason::cancelled : FinishReason::error, times,
                             prompt_tokens, std::ssize(held.tokens));
      }
      made += std::ssize(held.tokens);
    }
    choices_.clear();
    return made;
  }

  Metrics& metrics_;
  Call& call_;
  const double threshold_;
  const bool stream_;
  std::optional<Candidate> small_;
  std::shared_ptr<Candidate> large_;
  std::vector<std::unique_ptr<HeldGeneration>> choices_;  ///< Empty once a model is chosen.
  std::unique_ptr<Answer> chosen_;
};

/// Empty if the small model refuses the request, or would do less with it than the large one.
std::optional<PreparedCompletion> prepare_small(const std::shared_ptr<ModelVersion>& model,
                                                const PreparedCompletion& large, Call& call,
                                                const Json& request,
                                                const GenerationOptions& options) {
  if (large.uses_token_ids &&
      first_differing_token(model->runtime.tokenizer(), large.model->runtime.tokenizer())) {
    return std::nullopt;
  }
  try {
    PreparedCompletion small(model, call, request, large.params.chat, options);
    const auto has_room = [](const EncodedPrompt& in_small, const EncodedPrompt& in_large) {
      return small_model_has_room(*in_small.sampling.max_tokens, *in_large.sampling.max_tokens);
    };
    if (!std::ranges::equal(small.prompts, large.prompts, has_room)) return std::nullopt;
    return small;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::unique_ptr<Answer> start_cascade(Services& services, Call& call,
                                      const ModelRegistry::Cascade& cascade, const Json& request,
                                      bool chat) {
  const GenerationOptions& options = services.options.generation;
  call.completion = {.model = cascade.options.name, .cascade = cascade.options.name};
  PreparedCompletion large(cascade.large, call, request, chat, options);
  auto small = prepare_small(cascade.small, large, call, request, options);
  if (!small) {
    auto ticket = large.admit(services.admission, call);
    note_outcome(services.metrics, *call.completion, CascadeOutcome::unfit);
    return start_completion(call, std::move(large), std::move(ticket));
  }
  // With places in both queues, a request that got in is never refused halfway.
  auto reserved =
      services.admission.reserve(large.demand(call), large.model->runtime.engine().stats().running);
  auto ticket = small->admit(services.admission, call);
  return std::make_unique<CascadeAnswer>(services.metrics, call, cascade.options,
                                         Candidate{std::move(*small), std::move(ticket)},
                                         Candidate{std::move(large), std::move(reserved)});
}

}  // namespace tokenmill
