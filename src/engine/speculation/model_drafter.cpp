#include "engine/speculation/model_drafter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "model/draft/draft_head.h"

namespace tokenmill {
namespace {

/// A head's keys depend on the first token, which it never reads, and on the images.
CacheSalt salt_for_head(const Job& job) {
  const Digest images = images_before(job.image_runs, job.prompt_size());
  std::string salt(images.begin(), images.end());
  salt += std::to_string(job.tokens[0]) + " " + (job.cache_salt ? *job.cache_salt : "");
  return std::make_shared<const std::string>(std::move(salt));
}

}  // namespace

ModelDrafter::ModelDrafter(Model& model, ThreadPool& pool, const ModelDrafterOptions& options)
    : model_(model),
      head_(dynamic_cast<DraftHead*>(&model)),
      pool_(pool),
      limits_(options.limits),
      layout_(model.cache_layout()),
      cache_({.kv_blocks = limits_.kv_blocks,
              .max_sequences = limits_.sequences,
              .max_rows = limits_.rows,
              .context = limits_.context,
              .prefix_caching = options.prefix_caching,
              .hash_seed = options.hash_seed,
              .layout = layout_}),
      vocabulary_(model.config().vocab_size, head_ == nullptr || !head_->has_trimmed_vocabulary()),
      step_seconds_(options.step_seconds) {
  workers_.reserve(pool.size());
  for (int worker = 0; worker < pool.size(); ++worker) {
    workers_.push_back(
        {Sampler(options.target_vocab_size), std::vector<float>(options.target_vocab_size)});
  }
  reserve_batch(batch_, limits_.rows, limits_.sequences, limits_.context, layout_);
}

void ModelDrafter::prepare(Job& job) const {
  DraftState& state = job.draft_state();
  const int length = std::min(job.max_length() + reach(), limits_.context);
  state.shadow.tokens.reserve(length);
  cache_.prepare(state.shadow, length);
  state.shadow.landmarks = {.prompt = job.prompt_size()};
  state.shadow.cache_salt = head_ != nullptr ? salt_for_head(job) : job.cache_salt;
  if (head_ != nullptr) state.head_output.resize(model_.config().hidden_size);
  vocabulary_.prepare(job);
}

void ModelDrafter::begin_step(bool alone) {
  if (step_seconds_ == 0) return;
  const std::chrono::duration<double> allowance(step_seconds_ * (alone ? 4 : 0.5));
  deadline_ = steady_now() + std::chrono::duration_cast<Instant::duration>(allowance);
}

double ModelDrafter::share_of_reading(const Job& job, int end) {
  constexpr int kUsualOutput = 128;
  // An output that is long already is likely to go on for as long again.
  const int tokens_to_come = std::min(std::max(kUsualOutput, job.known() - job.prompt_size()),
                                      job.max_length() - job.known());
  return std::max(0.0, static_cast<double>(end - job.draft_state().written) / tokens_to_come);
}

double ModelDrafter::seconds_for(double rows) const {
  const int measured_rows = std::clamp(static_cast<int>(rows), 1, CostCurve::kMaxRows);
  return cost_.seconds(measured_rows) * std::max(1.0, rows / CostCurve::kMaxRows);
}

bool ModelDrafter::follow(Job& job, std::span<const TokenId> text, int guesses, int more) {
  DraftState& state = job.draft_state();
  Sequence& shadow = state.shadow;
  const int size = static_cast<int>(text.size());
  if (size < guesses || size + more > limits_.context) return false;
  shadow.tokens.resize(std::min(state.written, size));
  for (const TokenId token : text.subspan(shadow.tokens.size())) {
    shadow.tokens.push_back(token < model_.config().vocab_size ? token : 0);
  }
  shadow.drafted = guesses;
  shadow.next_logit = shadow.known();
  settle(state);
  cache_.adopt(shadow, cache_.find_hit(shadow));
  state.written = std::max(state.written, shadow.computed);
  return state.written < size && cache_.blocks_owed(shadow, size + more) <= cache_.available();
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
  try {
    ask(queries);
  } catch (...) {
    for (const DraftQuery& query : queries) cache_.abandon_rows(query.job->draft_state().shadow);
    for (const DraftQuery& query : queries) release(*query.job);
    throw;
  }
}

bool ModelDrafter::add_rows(Job& job, int end) {
  DraftState& state = job.draft_state();
  Sequence& shadow = state.shadow;
  // Passes stay short, so that reading can stop in time.
  const int most_rows = std::min(limits_.rows, CostCurve::kMaxRows);
  while (true) {
    if (batch_.rows() == most_rows) run_batch();
    if (end - state.written > kMaxDraftTokens + 1 && steady_now() > deadline_) return false;
    const int first_row = batch_.rows();
    const int rows = std::min(end - state.written, most_rows - first_row);
    const int stop = cache_.chunk_end(shadow, state.written, state.written + rows);
    if (cache_.blocks_for_rows(shadow, stop) > cache_.available()) return false;
    cache_.add_rows(shadow, std::exchange(state.written, stop), stop, batch_);
    if (head_ != nullptr) give_states(job, first_row);
    if (stop == end) return true;
    run_batch();
    settle(state);
  }
}

void ModelDrafter::give_states(const Job& job, int first_row) {
  for (int row = first_row; row < batch_.rows(); ++row) {
    if (const int position = batch_.positions[row]; position < job.computed) {
      head_->states.read(job.blocks, position, head_->input_state(row));
    } else {
      std::ranges::copy(job.draft_state().head_output, head_->input_state(row).begin());
    }
  }
}

std::span<const float> ModelDrafter::logits_for(std::span<const DraftQuery* const> queries,
                                                int count) {
  return model_.some_logits(0, count, vocabulary_.runs_for(queries));
}

TokenId ModelDrafter::sample(const Job& job, std::span<const float> logits, int row, int worker,
                             Favourites& favourites) {
  const size_t vocab_size = model_.config().vocab_size;
  auto& [sampler, own] = workers_[worker];
  vocabulary_.select(job, logits.subspan(row * vocab_size, vocab_size), own);
  return sampler.sample(own, job.params(), job.draw_context(static_cast<int>(job.tokens.size())),
                        &favourites);
}

void ModelDrafter::observe(Job& job) {
  DraftState& state = job.draft_state();
  // A head's rows hold only as far as they had the target's own states.
  const int valid = head_ != nullptr ? job.computed : job.known() + job.accepted_in_trunk();
  state.written = std::min(state.written, valid);
  state.guessed_block = 0;
  cache_.release_from(state.shadow, state.written);
  vocabulary_.observe(job);
}

void ModelDrafter::release(Job& job) {
  DraftState& state = job.draft_state();
  cache_.release_all(state.shadow);
  state.written = state.guessed_block = 0;
}

void vote_for_model(const DraftQuery& query, Favourites favourites, std::optional<TokenId> choice) {
  const Job& job = *query.job;
  if (!is_greedy(job.params())) {
    // Each one's standing in the race that the draw is.
    const DrawNoise noise = job.draw_context(static_cast<int>(job.tokens.size())).noise();
    const double best = favourites[0].probability;
    float total = 0;
    for (Guess& guess : favourites) {
      guess.probability =
          static_cast<float>(std::pow(guess.probability / best, 1 / job.params().temperature) /
                             noise.delay(guess.token));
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
  if (!choice) choice = std::ranges::max_element(favourites, {}, &Guess::probability)->token;
  named[*choice][feature::kModelChoice] = 1;
  named.model_choice = choice;
}

std::unique_ptr<ModelDrafter> make_model_drafter(Model& model, ThreadPool& pool,
                                                 const ModelDrafterOptions& options) {
  auto* head = dynamic_cast<DraftHead*>(&model);
  return head != nullptr && head->block_shape() ? make_block_drafter(*head, pool, options)
                                                : make_chain_drafter(model, pool, options);
}

}  // namespace tokenmill
