#include "engine/job.h"

#include <algorithm>
#include <utility>

#include "backend/adapter.h"
#include "base/error.h"
#include "engine/guide.h"

namespace tokenmill {
namespace {

/// Prefixes, in memory and on disk, and the drafters' tables all go by the salt, so it stands for
/// the adapter's contents too. The first byte keeps a request's own from spelling an adapter's.
CacheSalt salt_for(const Request& request) {
  if (!request.adapter && request.cache_salt.empty()) return nullptr;
  std::string salt(1, request.adapter ? 'a' : 'b');
  if (request.adapter) salt.append(request.adapter->digest.begin(), request.adapter->digest.end());
  return std::make_shared<const std::string>(salt + request.cache_salt);
}

}  // namespace

Job::Job(Request request, int context, std::span<const TokenId> eos_tokens,
         std::function<void()> on_update)
    : params_(std::move(request.sampling)),
      choice_(request.choice),
      prompt_size_(static_cast<int>(request.prompt.size())),
      max_length_(params_.max_tokens ? prompt_size_ + *params_.max_tokens : context),
      stop_tokens_(std::move(params_.stop_token_ids)),
      grammar_(std::move(request.grammar)),
      images_(std::move(request.images)),
      mailbox_(std::make_shared<Mailbox>(std::move(on_update))) {
  tokens = std::move(request.prompt);
  next_logit = params_.prompt_logprobs ? 0 : prompt_size_ - 1;
  if (params_.reasoning_budget) reasoning_.emplace(*params_.reasoning_budget);
  priority = request.priority;
  tenant = request.tenant;
  cache_salt = salt_for(request);
  adapter = std::move(request.adapter);

  if (!params_.ignore_eos || grammar_) {
    stop_tokens_.reserve(stop_tokens_.size() + eos_tokens.size());
    stop_tokens_.insert(stop_tokens_.end(), eos_tokens.begin(), eos_tokens.end());
  }
  std::sort(stop_tokens_.begin(), stop_tokens_.end());
  if (grammar_ && stop_tokens_.empty()) {
    fail<UsageError>(
        "this model names no token that ends an output, so a constraint needs stop_token_ids");
  }
}

Job::~Job() = default;

void Job::start() {
  const int alternatives = params_.logprobs.value_or(0);
  tokens.reserve(max_length_);
  mailbox_->reserve(max_length_ - prompt_size_, alternatives);
  if (grammar_ && !guide_) {
    guide_ = std::make_unique<Guide>(stop_tokens_,
                                     params_.ignore_eos ? max_length_ : params_.min_tokens);
  }
  work_ = std::make_unique<Work>();
  for (ScoredToken& sampled : work_->sampled) sampled.top.resize(alternatives);
}

void Job::suspend() {
  work_.reset();
  if (guide_) guide_->suspend();
  tokens.shrink_to_fit();
  mailbox_->shrink();
}

void Job::mark_scheduled(Instant now) {
  if (update_.first_scheduled) return;
  update_.first_scheduled = now;
  if (!params_.prompt_logprobs) return;
  prompt_scores_.resize(prompt_size_ - 1);
  for (int i = 1; i < prompt_size_; ++i) {
    prompt_scores_[i - 1].token = tokens[i];
    prompt_scores_[i - 1].top.resize(*params_.prompt_logprobs);
  }
}

DrawContext Job::draw_context(int length) const {
  DrawContext context{params_.seed.value_or(0), choice_, std::span(tokens).first(length),
                      prompt_size_};
  if (!guide_) context.stop_tokens = stop_tokens_;  // Otherwise the mask keeps them back.
  return context;
}

bool Job::is_stop(int position, TokenId token) const {
  return (guide_ || position - prompt_size_ >= params_.min_tokens) &&
         std::binary_search(stop_tokens_.begin(), stop_tokens_.end(), token);
}

bool Job::would_stop_at(TokenId token) const {
  return is_stop(static_cast<int>(tokens.size()), token);
}

std::optional<TokenId> Job::forced_after(int position, std::span<const uint32_t> allowed) const {
  if (!reasoning_) return std::nullopt;
  ReasoningProgress progress = *reasoning_;
  for (int at = known(); at <= position; ++at) progress.accept(tokens[at]);
  const std::optional<TokenId> token = progress.forced();
  const bool barred = token && !allowed.empty() && (allowed[*token / 32] >> (*token % 32) & 1) == 0;
  return barred ? std::nullopt : token;
}

Job::Reading Job::reading_at(int position, bool with_favourites) {
  if (position + 1 < prompt_size_) return {.scored = &prompt_scores_[position], .scores = true};
  if (known() >= max_length_) return {};
  const int index = position + 1 - known();
  work_->sampled[index].top.resize(params_.logprobs.value_or(0));
  DrawContext context = draw_context(position + 1);
  if (guide_) context.allowed = guide_->mask(index);
  if (const std::optional<TokenId> forced = forced_after(position, context.allowed)) {
    work_->sampled[index].token = *forced;
    work_->favourites[index] = {Guess{*forced, 1}};
    return params_.logprobs ? Reading{.scored = &work_->sampled[index], .scores = true} : Reading{};
  }
  return {&work_->sampled[index], true, params_.logprobs.has_value(), context,
          with_favourites ? &work_->favourites[index] : nullptr};
}

void Job::read_logits(int position, std::span<const float> logits, Sampler& sampler,
                      bool with_favourites) {
  const Reading reading = reading_at(position, with_favourites);
  if (reading.draws) {
    reading.scored->token = sampler.sample(logits, params_, reading.context, reading.favourites);
  }
  if (reading.scores) sampler.score(logits, *reading.scored);
}

int Job::matching_guesses() const {
  int count = 0;
  for (int position = known(); count < drafted; ++count, ++position) {
    if (tokens[position] != sampled(count) || is_stop(position, tokens[position])) break;
  }
  return count;
}

bool Job::take_branch() {
  const int depth = branch->position - known();
  if (matching_guesses() != depth || sampled(depth) != branch->token ||
      is_stop(branch->position, branch->token)) {
    return false;
  }
  cut_draft(depth);
  extend_draft(branch->token);
  return branch->is_taken = true;
}

void Job::verify(int rows) {
  has_sampled_ = rows >= remaining() && known() < max_length_;
  accepted_ = matching_guesses();
  guesses_ = drafted == 0 ? 0 : rows - 1 + (branch ? 1 : 0);
}

void Job::settle(DraftCounts& totals) {
  if (has_sampled_ && (known() > prompt_size_ || drafted > 0)) {
    update_.drafts.count_step(guesses_, accepted_);
    totals.count_step(guesses_, accepted_);
  }
  settle_draft(accepted_);
}

void Job::advance(Instant now) {
  if (!prompt_scores_.empty()) {
    for (ScoredToken& scored : prompt_scores_) scored.time = now;
    update_.prompt_scores = std::exchange(prompt_scores_, {});
  }
  if (has_sampled_) {
    undelivered_ = accepted_ + 1;
    for (int i = 0; i < undelivered_; ++i) work_->sampled[i].time = now;
    tokens.push_back(sampled(accepted_));
    for (int i = 0; reasoning_ && i < undelivered_; ++i) reasoning_->accept(sampled(i));
    if (guide_ && !follow_grammar()) return;
    if (is_stop(known() - 1, tokens.back())) {
      finish(FinishReason::stop);
      return;
    }
  }
  if (known() == max_length_) finish(FinishReason::length);
}

bool Job::follow_grammar() {
  for (int i = 0; i < undelivered_; ++i) {
    if (const char* error = guide_->accept(sampled(i))) {
      undelivered_ = i;
      finish(FinishReason::error, error);
      return false;
    }
  }
  return true;
}

void Job::finish(FinishReason reason, std::string error) {
  update_.finish = reason;
  update_.error = std::move(error);
}

void Job::deliver() {
  if (undelivered_ == 0 && !finished()) return;
  update_.cached_tokens = cached_tokens;
  std::span<const ScoredToken> fresh;
  if (undelivered_ > 0) fresh = std::span(work_->sampled).first(std::exchange(undelivered_, 0));
  mailbox_->post(fresh, update_);
}

}  // namespace tokenmill
