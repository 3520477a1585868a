#include "server/completion.h"

#include <algorithm>

#include "engine/guide.h"
#include "scheduler/hash.h"
#include "server/access.h"
#include "server/request_bytes.h"

namespace tokenmill {
namespace {

/// One poll stops after about this many tokens and alternatives, to give other connections a turn.
constexpr size_t kWorkPerPoll = 4096;

void check_reply_size(size_t entries) {
  if (entries <= kMaxReplyEntries) return;
  fail<UsageError>("The reply has over {} tokens and alternatives. Stream it, or ask for less.",
                   kMaxReplyEntries);
}

/// The same for a request that is run again, and another for each turn of a conversation, even
/// from a client that repeats its request id.
uint64_t seed_of_calls(std::string_view request_id, std::span<const TokenId> prompt) {
  uint64_t seed = 0;
  for (const char byte : request_id) seed = hash_step(seed, static_cast<unsigned char>(byte));
  for (const TokenId token : prompt) seed = hash_step(seed, token);
  return seed;
}

/// Runs a request's sequences and turns their tokens into a reply. A streamed and a whole reply
/// take the same path, and differ only in when a choice's output is written.
class Completion final : public Answer {
 public:
  Completion(Call& call, PreparedCompletion prepared, std::unique_ptr<Admission::Ticket> ticket,
             Generations generations)
      : call_(call),
        record_(*call.completion),
        model_(std::move(prepared.model)),
        params_(std::move(prepared.params)),
        prompts_(std::move(prepared.prompts)),
        writer_(params_, call.id, model_->name()),
        ticket_(std::move(ticket)),
        unfinished_(static_cast<int>(generations.size())) {
    record_.model = model_->name();
    record_.usage.prompt = prepared.prompt_tokens;
    const Tokenizer& tokenizer = model_->runtime.tokenizer();
    const uint64_t call_seed =
        params_.reply.tools.empty() ? 0 : seed_of_calls(call.id, prompts_.front().tokens);
    choices_.reserve(unfinished_);
    for (auto& generation : generations) {
      Choice choice{std::move(generation), TextStream(tokenizer, params_.text)};
      choice.times.arrival = call_.arrival;
      choice.output.index = static_cast<int>(choices_.size());
      choice.output.prompt_ids = prompt_of(choice).tokens;
      choice.output.call_seed = hash_step(call_seed, choice.output.index);
      if (params_.reply.needs_parser())
        choice.parser = std::make_unique<ReplyParser>(params_.reply);
      if (params_.sampling.logprobs) choice.output.logprobs.emplace(tokenizer, params_);
      choices_.push_back(std::move(choice));
    }
    if (!params_.stream) written_.resize(choices_.size());
    if (call_.log.contents) record_.outputs.resize(choices_.size());
  }

  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;

  ~Completion() override {
    for (Choice& choice : choices_) {
      if (choice.generation) retire(choice, FinishReason::cancelled);
    }
  }

  std::optional<HttpReply> poll_reply() override {
    if (params_.stream) return event_stream_reply();
    std::string no_events;
    if (!advance(no_events)) return std::nullopt;
    return HttpReply{.body = writer_.whole_reply(std::exchange(written_, {}), record_.usage)};
  }

  bool poll_events(std::string& out) override {
    if (!advance(out)) return false;
    writer_.write_last_events(out, record_.usage);
    return true;
  }

 private:
  struct Choice {
    std::unique_ptr<Generation> generation;  ///< Null once the choice has ended.
    TextStream text;
    std::unique_ptr<ReplyParser> parser;  ///< Null if all text is content.
    ChoiceOutput output;
    SequenceTimes times;
    std::vector<ScoredToken> prompt_scores;
    bool prompt_read = false;
    size_t held_bytes = 0;
  };

  const EncodedPrompt& prompt_of(const Choice& choice) const {
    return prompts_[choice.output.index / params_.n];
  }

  /// True once every choice has ended.
  bool advance(std::string& events) {
    const int64_t tokens_before = record_.usage.output;
    size_t work = 0;
    for (size_t seen = 0; seen < choices_.size() && work < kWorkPerPoll; ++seen) {
      Choice& choice = choices_[next_choice_++ % choices_.size()];
      if (!choice.generation) continue;
      GenerationUpdate update = choice.generation->take();
      work += (update.tokens.size() + update.prompt_scores.size()) *
              (1 + params_.sampling.logprobs.value_or(0));
      apply(choice, std::move(update), events);
      if (!params_.stream) count_held_bytes(choice);
    }
    ticket_->charge_tokens(record_.usage.output - tokens_before, steady_now());
    total_work_ += work;
    if (!params_.stream) {
      check_reply_size(total_work_);
      call_.hold_reply(2 * held_bytes_);  // Joining the parts copies them.
    }
    if (work >= kWorkPerPoll) call_.wake();
    return unfinished_ == 0;
  }

  void count_held_bytes(Choice& choice) {
    const size_t bytes = choice.output.bytes() + written_[choice.output.index].size();
    held_bytes_ += bytes - std::exchange(choice.held_bytes, bytes);
  }

  void apply(Choice& choice, GenerationUpdate update, std::string& events) {
    choice.times.scheduled = update.first_scheduled;
    if (!record_.scheduled) record_.scheduled = update.first_scheduled;
    if (update.finish == FinishReason::error || update.finish == FinishReason::cancelled) {
      retire(choice, FinishReason::error);
      if (Guide::blames_grammar(update.error)) fail<UsageError>("{}", update.error);
      fail("generation failed: {}", update.error.empty() ? "it was cancelled" : update.error);
    }
    if (!update.prompt_scores.empty()) choice.prompt_scores = std::move(update.prompt_scores);
    if (update.tokens.empty() && !update.finish) return;
    if (!choice.prompt_read) note_prompt_read(choice, update.cached_tokens);

    // One token at a time, so that the events do not depend on how fast the client reads.
    size_t next = 0;
    do {
      GenerationUpdate step;
      if (next < update.tokens.size()) step.tokens.push_back(std::move(update.tokens[next++]));
      if (next == update.tokens.size()) step.finish = update.finish;
      add_step(choice, step);
      if (params_.stream) writer_.write_event(events, choice.output, record_.usage);
    } while (next < update.tokens.size() && !choice.output.finish);

    if (!choice.output.finish) return;
    if (!params_.stream) writer_.write_choice(written_[choice.output.index], choice.output);
    retire(choice, *choice.output.finish);
  }

  void note_prompt_read(Choice& choice, int cached_tokens) {
    choice.prompt_read = true;
    const EncodedPrompt& prompt = prompt_of(choice);
    choice.output.parts.content = prompt.echo;
    if (choice.output.index % params_.n == 0) {
      record_.usage.cached += cached_tokens;
      model_->metrics.count_prompt(std::ssize(prompt.tokens));
    }
    if (params_.sampling.prompt_logprobs) {
      choice.output.logprobs->add_prompt(prompt.tokens.front(),
                                         std::exchange(choice.prompt_scores, {}), prompt.echo);
    }
  }

  void add_step(Choice& choice, const GenerationUpdate& step) {
    const TextDelta delta = choice.text.feed(step);
    ChoiceOutput& output = choice.output;
    if (!choice.parser) {
      output.parts.content += delta.text;
    } else {
      choice.parser->feed(delta.text, output.parts);
      if (delta.finish) choice.parser->finish(output.parts);
      output.made_calls = choice.parser->made_calls();
    }
    output.finish = delta.finish;
    if (call_.log.contents) record_.outputs[output.index] += delta.text;
    if (choice.text.matched_stop()) output.stop_reason = *choice.text.matched_stop();
    if (delta.tokens == 0) return;

    const ScoredToken& token = step.tokens.front();
    ++record_.usage.output;
    if (params_.return_token_ids) output.token_ids.push_back(token.token);
    if (!record_.first_token) record_.first_token = token.time;
    model_->metrics.count_token(choice.times, token.time);
    if (output.logprobs) output.logprobs->add_output(token);
    const std::vector<TokenId>& stop_ids = params_.sampling.stop_token_ids;
    if (delta.finish == FinishReason::stop &&
        std::find(stop_ids.begin(), stop_ids.end(), token.token) != stop_ids.end()) {
      output.stop_reason = token.token;
    }
  }

  void retire(Choice& choice, FinishReason reason) {
    choice.generation.reset();
    --unfinished_;
    ticket_->release(1);
    record_.finish = reason;
    model_->metrics.count_finish(reason, choice.times, std::ssize(prompt_of(choice).tokens),
                                 choice.text.token_count());
  }

  Call& call_;
  CompletionRecord& record_;
  const std::shared_ptr<ModelVersion> model_;
  const CompletionParams params_;
  const std::vector<EncodedPrompt> prompts_;
  const ReplyWriter writer_;
  std::unique_ptr<Admission::Ticket> ticket_;
  int unfinished_;
  std::vector<Choice> choices_;
  std::vector<std::string> written_;  ///< For a whole reply, each choice that has ended.
  size_t next_choice_ = 0;
  size_t total_work_ = 0;
  size_t held_bytes_ = 0;  ///< Of a whole reply.
};

Request request_for(const Call& call, const CompletionParams& params, const EncodedPrompt& prompt,
                    int choice) {
  return {.prompt = prompt.tokens,
          .sampling = prompt.sampling,
          .choice = choice,
          .priority = params.priority,
          .tenant = static_cast<uint64_t>(call.tenant),
          .cache_salt = params.cache_salt,
          .grammar = prompt.grammar};
}

}  // namespace

PreparedCompletion::PreparedCompletion(std::shared_ptr<ModelVersion> version, Call& call,
                                       const Json& request, bool chat,
                                       const GenerationOptions& options)
    : model(std::move(version)) {
  Fields fields(request, "The request");
  params = read_completion(fields, chat, model->defaults);
  call.completion->ignored_fields = fields.unread();
  prompts = encode_prompts(model->runtime, params, request, options.special_tokens_in_messages,
                           &call.cancelled);
  const auto grammar = model->formats.fit(params, request, prompts.front().tokens,
                                          call.patient_queue ? Patience::brief : Patience::full);
  for (EncodedPrompt& prompt : prompts) {
    prompt.grammar = grammar;
    model->runtime.engine().validate(request_for(call, params, prompt, 0));
    prompt_tokens += std::ssize(prompt.tokens);
  }
  if (params.sampling.prompt_logprobs && !params.stream) {
    check_reply_size((prompt_tokens - prompts.size()) * params.n *
                     (1 + *params.sampling.prompt_logprobs));
  }
  // Hashed, so that no salt can spell another key's, and the longest still fits.
  if (call.key && !options.keys_share_prefixes) {
    const Access::Digest salt = Access::digest(params.cache_salt);
    params.cache_salt = fmt::format("{} ", *call.key).append(salt.begin(), salt.end());
  }
  const auto is_tokens = [](const PromptInput& input) {
    return !std::holds_alternative<std::string>(input);
  };
  uses_token_ids = std::ranges::any_of(params.prompts, is_tokens) || params.tokens_as_ids ||
                   params.return_token_ids || !params.sampling.logit_bias.empty() ||
                   !params.sampling.stop_token_ids.empty();
  params.prompts.clear();
}

Admission::Demand PreparedCompletion::demand(const Call& call) const {
  return {call.tenant,
          model->name(),
          static_cast<int>(prompts.size()) * params.n,
          prompt_tokens,
          request_bytes(params, prompts),
          call.deposit};
}

std::unique_ptr<Admission::Ticket> PreparedCompletion::admit(Admission& admission,
                                                             const Call& call) const {
  return admission.admit(demand(call), model->runtime.engine().stats().running, steady_now());
}

Generations PreparedCompletion::submit(const Call& call) const {
  std::vector<Request> requests;
  for (const EncodedPrompt& prompt : prompts) {
    for (int choice = 0; choice < params.n; ++choice) {
      requests.push_back(request_for(call, params, prompt, choice));
    }
  }
  return model->runtime.engine().submit_all(std::move(requests), call.wake);
}

HttpReply event_stream_reply() {
  return {.content_type = "text/event-stream; charset=utf-8",
          .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
          .streamed = true};
}

std::unique_ptr<Answer> completion_answer(Call& call, PreparedCompletion prepared,
                                          std::unique_ptr<Admission::Ticket> ticket,
                                          Generations generations) {
  return std::make_unique<Completion>(call, std::move(prepared), std::move(ticket),
                                      std::move(generations));
}

std::unique_ptr<Answer> start_completion(Call& call, PreparedCompletion prepared,
                                         std::unique_ptr<Admission::Ticket> ticket) {
  Generations generations = prepared.submit(call);
  return completion_answer(call, std::move(prepared), std::move(ticket), std::move(generations));
}

}  // namespace tokenmill
