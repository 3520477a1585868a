#include "engine/device_sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

namespace tokenmill {
namespace {

constexpr float kUnbounded = std::numeric_limits<float>::infinity();

static_assert(kMaxLogprobs <= kMaxListedTokens && Favourites().size() <= kMaxListedTokens);

std::span<TokenLogprob> sort_list(const TokenList& list,
                                  std::array<TokenLogprob, kMaxListedTokens>& room) {
  const std::span<TokenLogprob> entries = std::span(room).first(list.size);
  for (int i = 0; i < list.size; ++i) entries[i] = {list.tokens[i], list.values[i]};
  std::ranges::sort(entries, likelier);
  return entries;
}

}  // namespace

void DrawList::clear() {
  rows_.clear();
  edits_.clear();
  masks_.clear();
}

void DrawList::add_draw(const SamplingParams& params, const DrawContext& context,
                        bool with_favourites) {
  Draw draw{
      .noise_key = context.noise().key(),
      .temperature = is_greedy(params) ? 0 : params.temperature,
      .reach = params.min_p > 0 ? -params.temperature * std::log(params.min_p) : kUnbounded,
      .top_k = std::max(params.top_k, 0),
      .top_p = params.top_p,
      .first_edit = static_cast<int32_t>(edits_.size()),
      .mask = context.allowed.empty() ? -1 : static_cast<int32_t>(masks_.size()),
      .logprobs = params.logprobs.value_or(-1),
      .favourites = with_favourites ? static_cast<int32_t>(Favourites().size()) : 0,
  };
  masks_.insert(masks_.end(), context.allowed.begin(), context.allowed.end());
  add_edits(params, context);
  for (const LogitEdit& edit : std::span(edits_).subspan(draw.first_edit)) {
    places_[edit.token] = -1;
    ++draw.edits;
  }
  rows_.push_back(draw);
}

void DrawList::add_score(TokenId token, int alternatives) {
  rows_.push_back({.given = token, .logprobs = alternatives});
}

LogitEdit& DrawList::edit_of(TokenId token) {
  if (places_[token] < 0) {
    edits_.push_back({token});
    places_[token] = static_cast<int>(edits_.size()) - 1;
  }
  return edits_[places_[token]];
}

void DrawList::add_edits(const SamplingParams& params, const DrawContext& context) {
  const size_t first = edits_.size();
  const auto output = context.tokens.subspan(context.prompt_size);
  if (params.presence_penalty != 0 || params.frequency_penalty != 0) {
    for (const TokenId token : output) edit_of(token).frequency += 1;
    for (LogitEdit& edit : std::span(edits_).subspan(first)) {
      edit.frequency *= params.frequency_penalty;
      edit.presence = params.presence_penalty;
    }
  }
  if (params.repetition_penalty != 1) {
    for (const TokenId token : context.tokens)
      edit_of(token).repetition = params.repetition_penalty;
  }
  for (const auto& [token, bias] : params.logit_bias) edit_of(token).bias += bias;
  if (std::cmp_less(output.size(), params.min_tokens)) {
    for (const TokenId token : context.stop_tokens) edit_of(token).bias = -kUnbounded;
  }
}

void read_score(const Drawn& drawn, ScoredToken& scored) {
  scored.logprob = finite_logprob(drawn.logprob);
  scored.rank = drawn.rank;
  if (scored.top.empty()) return;
  std::array<TokenLogprob, kMaxListedTokens> room;
  const std::span<TokenLogprob> top = sort_list(drawn.top, room);
  for (TokenLogprob& entry : top) entry.logprob = finite_logprob(entry.logprob);
  scored.top.assign(top.begin(), top.end());
}

void read_favourites(const Drawn& drawn, Favourites& favourites) {
  std::array<TokenLogprob, kMaxListedTokens> room;
  favourites = {};
  std::ranges::transform(
      sort_list(drawn.favourites, room), favourites.begin(),
      [](const TokenLogprob& entry) { return Guess{entry.token, entry.logprob}; });
}

void DeviceSampler::project(const Batch& batch) {
  const int count = std::min(kMaxDrawRows, static_cast<int>(batch.logit_rows.size()));
  if (count > 0) logits_ = model_.queue_logits(0, count).value();
  // Penalties are worked out while the layers run.
  model_.accelerator()->submit();
}

void DeviceSampler::start(const Batch& batch, std::span<Sequence* const> logit_sequences,
                          bool with_favourites) {
  Accelerator& device = *model_.accelerator();
  readings_.clear();
  drawing_.clear();
  const int wanted = static_cast<int>(batch.logit_rows.size());
  for (int first = 0; first < wanted; first += kMaxDrawRows) {
    const int count = std::min(kMaxDrawRows, wanted - first);
    if (first > 0) logits_ = model_.queue_logits(first, count).value();
    list_.clear();
    for (int i = first; i < first + count; ++i) {
      Job& job = Job::of(logit_sequences[i]);
      const int position = batch.positions[batch.logit_rows[i]];
      const Job::Reading& reading = readings_.emplace_back(
          job.finished() ? Job::Reading{} : job.reading_at(position, with_favourites));
      if (reading.draws) {
        list_.add_draw(job.params(), reading.context, with_favourites);
        drawing_.emplace_back(&job, i);
      } else if (reading.scores) {
        list_.add_score(reading.scored->token, static_cast<int>(reading.scored->top.size()));
      } else {
        list_.add_nothing();
      }
    }
    device.queue_draws(logits_, list_.draws());
  }
  std::ranges::sort(drawing_);
}

TokenId DeviceSampler::stand_in(const Job& job) const {
  const auto found = std::ranges::lower_bound(drawing_, std::pair(&job, 0));
  // A token that is forced is known already.
  if (found == drawing_.end() || found->first != &job) return job.sampled(0);
  return kFirstDrawnToken - found->second;
}

void DeviceSampler::finish() {
  const std::span<const Drawn> results = model_.accelerator()->wait_for_draws();
  for (size_t i = 0; i < readings_.size(); ++i) {
    const Job::Reading& reading = readings_[i];
    if (reading.scored == nullptr) continue;
    reading.scored->token = results[i].token;
    if (reading.scores) read_score(results[i], *reading.scored);
    if (reading.favourites != nullptr) read_favourites(results[i], *reading.favourites);
  }
}

}  // namespace tokenmill
