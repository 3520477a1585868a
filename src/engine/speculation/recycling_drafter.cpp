#include "engine/speculation/recycling_drafter.h"

#include <algorithm>
#include <cmath>

#include "scheduler/hash.h"

namespace tokenmill {
namespace {

constexpr size_t kEntriesPerOrder = 1 << 15;

/// Older rows fade once an entry averages this many.
constexpr float kMostEvidence = 16;

/// A row after a rejected token read a text that the target would not have written.
constexpr float kRejectedRowWeight = 0.5F;

// What remains of a recent favourite after each further token.
constexpr float kOverdueFading = 0.75F;
constexpr float kForeseenFading = 0.7F;

float fourth_root(float value) {
  return std::sqrt(std::sqrt(value));
}

/// Calls `visit(order, key)` for the contexts at the end of `text`, from the empty one up.
template <typename Visit>
void for_each_context(uint64_t scope, std::span<const TokenId> text, const Visit& visit) {
  uint64_t key = scope;
  for (int order = 0; order < feature::kRecycledOrders && order <= std::ssize(text); ++order) {
    if (order > 0) key = hash_step(key, text[text.size() - order]);
    visit(order, key);
  }
}

/// Adds `amount(probability)` of each of `seen` to `sums`, which keeps its largest, unordered.
template <typename Amount>
void add_guesses(std::span<Guess> sums, const Favourites& seen, const Amount& amount) {
  for (const Guess& guess : std::span(seen).first(sums.size())) {
    const float added = amount(guess.probability);
    Guess* weakest = sums.data();
    Guess* same = nullptr;
    for (Guess& sum : sums) {
      if (sum.token == guess.token) same = &sum;
      if (sum.probability < weakest->probability) weakest = &sum;
    }
    if (same != nullptr) {
      same->probability += added;
    } else if (added > weakest->probability) {
      *weakest = {guess.token, added};
    }
  }
}

/// The sequence has moved on by `token`.
void fade_guesses(Favourites& guesses, float factor, TokenId token) {
  // Anything less no longer counts, and would end as a slow subnormal number.
  constexpr float kFaded = 1e-3F;
  for (Guess& guess : guesses) {
    const bool over = guess.token == token || guess.probability < kFaded;
    guess.probability = over ? 0 : guess.probability * factor;
  }
}

void vote_for_recent(const DraftQuery& query, const Favourites& guesses, float least,
                     feature::Index index) {
  const auto draft = std::span(query.job->tokens).last(query.depth);
  for (const Guess& guess : guesses) {
    if (guess.probability < least) continue;
    if (std::find(draft.begin(), draft.end(), guess.token) != draft.end()) continue;
    (*query.named)[guess.token][index] = std::sqrt(guess.probability);
  }
}

void vote_for_last_step(const DraftQuery& query) {
  constexpr float kLeastRunnerUp = 1e-4F;
  const DraftState& state = query.job->draft_state();
  const TokenId last = query.job->tokens.back();
  for (const Guess& loser : state.last_position) {
    if (loser.token == last || loser.probability < kLeastRunnerUp) continue;
    Features& features = (*query.named)[loser.token];
    features[feature::kRunnerUp] = fourth_root(loser.probability);
    const float after_common = features[feature::kRunnerUp] * commonness(last);
    features[feature::kRareRunnerUpAfterCommon] = after_common * (1 - commonness(loser.token));
    features[feature::kCommonRunnerUpAfterCommon] = after_common * commonness(loser.token);
  }
}

}  // namespace

RecyclingDrafter::RecyclingDrafter()
    : entries_(arena_.allocate<Entry>(feature::kRecycledOrders * kEntriesPerOrder)) {}

RecyclingDrafter::Entry& RecyclingDrafter::entry_for(int order, uint64_t key) const {
  return entries_[order * kEntriesPerOrder + key % kEntriesPerOrder];
}

void RecyclingDrafter::propose(std::span<const DraftQuery> queries) {
  constexpr float kLeastOverdue = 0.02F;
  constexpr float kLeastForeseen = 0.1F;
  for (const DraftQuery& query : queries) {
    vote_from_table(query);
    vote_for_recent(query, query.job->draft_state().foreseen, kLeastForeseen, feature::kForeseen);
    vote_for_recent(query, query.job->draft_state().overdue, kLeastOverdue, feature::kOverdue);
    if (query.depth == 0) vote_for_last_step(query);
  }
}

void RecyclingDrafter::vote_from_table(const DraftQuery& query) const {
  constexpr float kLeastSuccessor = 0.01F;
  const Job& job = *query.job;
  for_each_context(job.draft_state().scope, job.tokens, [&](int order, uint64_t key) {
    const Entry& entry = entry_for(order, key);
    if (entry.key != key) return;
    const int evidence = (entry.evidence > 1 ? 1 : 0) + (entry.evidence >= 4 ? 1 : 0);
    const bool own = order > 0 && entry.writer == static_cast<uint32_t>(job.arrival);
    for (const Guess& guess : entry.successors) {
      if (guess.probability < kLeastSuccessor) continue;
      Features& features = (*query.named)[guess.token];
      features[feature::kRecycled + order * feature::kEvidenceClasses + evidence] =
          fourth_root(guess.probability);
      if (own)
        features[feature::kRecycledHere] =
            std::max(features[feature::kRecycledHere], guess.probability);
    }
  });
}

void RecyclingDrafter::remember(const Job& job, int row, float weight) {
  const auto text = std::span(job.tokens).first(job.known() + row);
  for_each_context(job.draft_state().scope, text, [&](int order, uint64_t key) {
    Entry& entry = entry_for(order, key);
    if (entry.key != key) entry = {key};
    entry.writer = static_cast<uint32_t>(job.arrival);
    entry.evidence = std::min(entry.evidence + weight, kMostEvidence);
    const float share = weight / entry.evidence;
    for (Guess& guess : entry.successors) guess.probability *= 1 - share;
    add_guesses(entry.successors, job.favourites(row),
                [share](float probability) { return share * probability; });
  });
}

void RecyclingDrafter::observe(Job& job) {
  DraftState& state = job.draft_state();
  const int accepted = job.accepted();
  const auto root = [](float probability) { return std::sqrt(probability); };
  for (int row = 0; row <= accepted; ++row) {
    remember(job, row, 1);
    add_guesses(state.overdue, job.favourites(row), root);
    fade_guesses(state.overdue, kOverdueFading, job.sampled(row));
    fade_guesses(state.foreseen, kForeseenFading, job.sampled(row));
  }
  for (int row = accepted + 1; row <= job.drafted; ++row) {
    remember(job, row, kRejectedRowWeight);
    add_guesses(state.foreseen, job.favourites(row), root);
  }
  state.last_position = job.favourites(accepted);
}

}  // namespace tokenmill
