#include "service/cascade.h"

#include <algorithm>
#include <utility>

#include "service/completion.h"
#include "service/held_generation.h"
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

/// Runs the small model with its output held back, and then gives the chosen model's events.
class CascadeEvents final : public Stream<Event> {
 public:
  CascadeEvents(Service& service, Call& call, const CascadeOptions& options, Candidate small,
                Candidate large)
      : metrics_(service.metrics),
        admission_(service.admission),
        call_(call.shared_from_this()),
        threshold_(options.threshold),
        small_(std::move(small)),
        large_(std::make_shared<Candidate>(std::move(large))) {
    PreparedCompletion& prepared = small_->prepared;
    call_->completion->usage.prompt = prepared.prompt_tokens;
    // Only the engine sees this: the reply goes by `params`.
    for (EncodedPrompt& prompt : prepared.prompts) {
      prompt.sampling.logprobs = std::max(1, prompt.sampling.logprobs.value_or(0));
    }
    for (auto& generation : prepared.submit(admission_, *call_)) {
      choices_.push_back(std::make_unique<HeldGeneration>(std::move(generation),
                                                          prepared.model->runtime().tokenizer(),
                                                          prepared.params, options.opening_tokens));
    }
  }
  CascadeEvents(const CascadeEvents&) = delete;
  CascadeEvents& operator=(const CascadeEvents&) = delete;

  ~CascadeEvents() override {
    if (choices_.empty()) return;
    CompletionRecord& record = *call_->completion;
    record.finish = FinishReason::cancelled;
    record.usage.output = discard_choices(true);
    small_->ticket->charge_tokens(record.usage.output, steady_now());
  }

  bool poll(std::vector<Event>& out) override { return choose() && chosen_->poll(out); }

 private:
  /// True once a model is chosen.
  bool choose() {
    if (chosen_) return true;
    const std::optional<CascadeOutcome> outcome = judge();
    if (!outcome) return false;
    note_outcome(metrics_, *call_->completion, *outcome);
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

  StreamPtr<Event> keep_small() {
    Generations generations;
    for (auto& choice : std::exchange(choices_, {})) generations.push_back(std::move(choice));
    return completion_events(*call_, std::move(small_->prepared), std::move(small_->ticket),
                             std::move(generations));
  }

  StreamPtr<Event> escalate() {
    discard_choices(false);
    large_->ticket->charge_tokens(large_->prepared.prompt_tokens - small_->prepared.prompt_tokens,
                                  steady_now());
    // Submitting copies every prompt, which is too much work for the connections' thread.
    const auto start = [&admission = admission_, call = call_, large = large_] {
      return start_completion(admission, *call, std::move(large->prepared),
                              std::move(large->ticket));
    };
    return std::make_unique<DeferredStream<Event>>(call_->queue, start, call_->wake);
  }

  /// Stops the small model, puts its work in its metrics, and returns how many tokens it made.
  int64_t discard_choices(bool client_left) {
    const PreparedCompletion& prepared = small_->prepared;
    ModelMetrics& metrics = prepared.model->metrics;
    int64_t made = 0;
    for (size_t index = 0; index < choices_.size(); ++index) {
      const GenerationUpdate& held = choices_[index]->held();
      const int64_t prompt_tokens = std::ssize(prepared.prompts[index / prepared.params.n].tokens);
      SequenceTimes times{.arrival = call_->arrival, .scheduled = held.first_scheduled};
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
  Admission& admission_;
  const std::shared_ptr<Call> call_;
  const double threshold_;
  std::optional<Candidate> small_;
  std::shared_ptr<Candidate> large_;
  std::vector<std::unique_ptr<HeldGeneration>> choices_;  ///< Empty once a model is chosen.
  StreamPtr<Event> chosen_;
};

/// Then the request means something else in another vocabulary.
bool uses_token_ids(const CompletionRequest& request) {
  const auto is_tokens = [](const PromptInput& input) {
    return std::holds_alternative<std::vector<TokenId>>(input);
  };
  const CompletionParams& params = request.params;
  return std::ranges::any_of(request.prompts, is_tokens) || params.reads_token_ids ||
         !params.sampling.logit_bias.empty() || !params.sampling.stop_token_ids.empty();
}

/// Empty if the small model refuses the request, or would do less with it than the large one.
std::optional<PreparedCompletion> prepare_small(const std::shared_ptr<ModelVersion>& model,
                                                const PreparedCompletion& large, const Call& call,
                                                const CompletionRequest& request,
                                                const GenerationOptions& options) {
  if (uses_token_ids(request) &&
      first_differing_token(model->runtime().tokenizer(), large.model->runtime().tokenizer())) {
    return std::nullopt;
  }
  try {
    PreparedCompletion small(model, request, call, options);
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

StreamPtr<Event> start_cascade(Service& service, Call& call, const ModelRegistry::Cascade& cascade,
                               const CompletionRequest& request) {
  const GenerationOptions& options = service.options.generation;
  PreparedCompletion large(cascade.large, request, call, options);
  auto small = prepare_small(cascade.small, large, call, request, options);
  large.note_unenforced(call);
  if (!small) {
    auto ticket = large.admit(service.admission, call);
    note_outcome(service.metrics, *call.completion, CascadeOutcome::unfit);
    return start_completion(service.admission, call, std::move(large), std::move(ticket));
  }
  // With places in both queues, a request that got in is never refused halfway.
  auto reserved = service.admission.reserve(large.demand(call),
                                            large.model->runtime().engine().stats().running);
  auto ticket = small->admit(service.admission, call);
  return std::make_unique<CascadeEvents>(service, call, cascade.options,
                                         Candidate{std::move(*small), std::move(ticket)},
                                         Candidate{std::move(large), std::move(reserved)});
}

}  // namespace tokenmill
