#include "engine/speculation/model_drafter.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/clock.h"

namespace tokenmill {

ModelDrafter::ModelDrafter(Model& model, ThreadPool& pool, const ModelLimits& limits,
                           int target_vocab_size, bool prefix_caching, uint64_t hash_seed)
    : model_(model),
      pool_(pool),
      limits_(limits),
      layout_(model.cache_layout()),
      cache_({.kv_blocks = limits.kv_blocks,
              .max_sequences = limits.sequences,
              .max_rows = limits.rows,
              .context = limits.context,
              .prefix_caching = prefix_caching,
              .hash_seed = hash_seed,
              .layout = layout_}) {
  workers_.reserve(pool.size());
  for (int worker = 0; worker < pool.size(); ++worker) {
    workers_.push_back({Sampler(target_vocab_size),
                        std::vector(target_vocab_size, -std::numeric_limits<float>::infinity())});
  }
  reserve_batch(batch_, limits.rows, limits.sequences, limits.context, layout_);
  answered_.reserve(limits.sequences);
}

void ModelDrafter::prepare(Job& job) const {
  Sequence& shadow = job.draft_state().shadow;
  const int length = std::min(job.max_length(), limits_.context);
  shadow.tokens.reserve(length);
  cache_.prepare(shadow, length);
  shadow.landmarks = {.prompt = job.prompt_size()};
  shadow.cache_salt = job.cache_salt;
}

double ModelDrafter::expected_seconds(std::span<const DraftQuery> queries) const {
  constexpr int kUsualOutput = 128;
  double rows = 0;
  for (const DraftQuery& query : queries) {
    const Job& job = *query.job;
    if (std::ssize(job.tokens) > limits_.context) continue;
    const int behind = static_cast<int>(job.tokens.size()) - job.draft_state().written;
    // An output that is long already is likely to go on for as long again.
    const int tokens_to_come = std::min(std::max(kUsualOutput, job.known() - job.prompt_size()),
                                        job.max_length() - job.known());
    rows += 1 + (behind - 1.0) / tokens_to_come;
  }
  const int measured_rows = std::clamp(static_cast<int>(rows), 1, CostCurve::kMaxRows);
  return cost_.seconds(measured_rows) * std::max(1.0, rows / CostCurve::kMaxRows);
}

// The shadow's last known token counts as a guess too, so that the row which is asked for never
// lies in a shared block.
bool ModelDrafter::follow(Job& job) {
  DraftState& state = job.draft_state();
  Sequence& shadow = state.shadow;
  const int size = static_cast<int>(job.tokens.size());
  if (size > limits_.context) return false;
  if (layout_.state_blocks > 0 && job.drafted >= kMaxUnfoldedRows) return false;
  shadow.tokens.resize(state.written);
  for (int i = state.written; i < size; ++i) {
    shadow.tokens.push_back(job.tokens[i] < model_.config().vocab_size ? job.tokens[i] : 0);
  }
  shadow.drafted = job.drafted + 1;
  shadow.next_logit = shadow.known();
  settle(state);
  cache_.adopt(shadow, cache_.find_hit(shadow));
  state.written = std::max(state.written, shadow.computed);
  return state.written < size && cache_.blocks_owed(shadow, size) <= cache_.available();
}

/// Records the shadow's rows that have been computed, as far as they are no guesses.
void ModelDrafter::settle(DraftState& state) {
  Sequence& shadow = state.shadow;
  cache_.finish_rows(shadow, std::min(state.written, shadow.known()));
  if (!CacheManager::is_at_checkpoint(shadow)) return;
  const int owed = cache_.blocks_owed(shadow, static_cast<int>(shadow.tokens.size()));
  if (owed + layout_.state_blocks <= cache_.available()) cache_.keep_checkpoint(shadow);
}

void ModelDrafter::propose(std::span<const DraftQuery> queries) {
  batch_.clear();
  answered_.clear();
  try {
    for (const DraftQuery& query : queries) {
      if (follow(*query.job)) add_rows(query);
    }
    run_batch();
  } catch (...) {
    for (const DraftQuery& query : queries) cache_.abandon_rows(query.job->draft_state().shadow);
    for (const DraftQuery& query : queries) release(*query.job);
    throw;
  }
}

void ModelDrafter::add_rows(const DraftQuery& query) {
  DraftState& state = query.job->draft_state();
  Sequence& shadow = state.shadow;
  const int size = static_cast<int>(shadow.tokens.size());
  while (true) {
    if (batch_.rows() == limits_.rows) run_batch();
    const int rows = std::min(size - state.written, limits_.rows - batch_.rows());
    const int end = cache_.chunk_end(shadow, state.written, state.written + rows);
    if (cache_.blocks_for_rows(shadow, end) > cache_.available()) return;
    cache_.add_rows(shadow, std::exchange(state.written, end), end, batch_);
    if (end == size) break;
    run_batch();
    settle(state);
  }
  batch_.logit_rows.push_back(batch_.rows() - 1);
  answered_.push_back(&query);
}

void ModelDrafter::run_batch() {
  if (batch_.rows() == 0) return;
  const Instant start = steady_now();
  model_.forward(batch_);
  if (const int count = static_cast<int>(answered_.size()); count > 0) {
    const size_t vocab_size = model_.config().vocab_size;
    const std::span<const float> logits = model_.logits(0, count);
    pool_.run(count, [&](int index, int worker) {
      read_logits(*answered_[index], logits.subspan(index * vocab_size, vocab_size),
                  workers_[worker]);
    });
  }
  if (batch_.rows() <= CostCurve::kMaxRows) {
    cost_.record(batch_.rows(), seconds_between(start, steady_now()));
  }
  batch_.clear();
  answered_.clear();
}

void ModelDrafter::read_logits(const DraftQuery& query, std::span<const float> logits,
                               Worker& worker) const {
  if (logits.size() < worker.logits.size()) {
    std::copy(logits.begin(), logits.end(), worker.logits.begin());
    logits = worker.logits;
  }
  const Job& job = *query.job;
  const DrawContext context = job.draw_context(static_cast<int>(job.tokens.size()));
  Favourites favourites;
  const TokenId choice =
      worker.sampler.sample(logits.first(worker.logits.size()), job.params(), context, &favourites);
  if (!is_greedy(job.params())) {
    // Each one's standing in the race that the draw is.
    const double best = favourites[0].probability;
    float total = 0;
    for (Guess& guess : favourites) {
      guess.probability =
          static_cast<float>(std::pow(guess.probability / best, 1 / job.params().temperature) /
                             context.noise().delay(guess.token));
      total += guess.probability;
    }
    for (Guess& guess : favourites) guess.probability /= total;
  }
  CandidateSet& named = *query.named;
  for (const Guess& guess : favourites) {
    if (!(guess.probability > 0)) continue;
    Features& features = named[guess.token];
    features[feature::kModelShare] = guess.probability;
    features[feature::kModelRootShare] = std::sqrt(std::sqrt(guess.probability));
  }
  named[choice][feature::kModelChoice] = 1;
  named.asked_model = true;
}

void ModelDrafter::observe(Job& job) {
  DraftState& state = job.draft_state();
  state.written = std::min(state.written, job.known() + job.accepted());
  cache_.release_from(state.shadow, state.written);
}

void ModelDrafter::release(Job& job) {
  cache_.release_all(job.draft_state().shadow);
  job.draft_state().written = 0;
}

}  // namespace tokenmill
