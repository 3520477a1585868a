#include "engine/speculation/speculator.h"

#include <algorithm>
#include <exception>
#include <tuple>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "engine/guide.h"
#include "scheduler/hash.h"

namespace tokenmill {
namespace {

/// A larger step is bound by arithmetic on any processor, and gains nothing from drafts.
constexpr int kMostRows = CostCurve::kMaxRows;
static_assert(kMostRows <= kMaxLogitRows);

constexpr size_t kMostQueries = size_t{2} * kMostRows;

/// No row is taken to cost less than this share of a step, whatever was measured.
constexpr double kLeastRowShare = 0.01;

void follow_average(double& average, double value) {
  constexpr double kRate = 0.03;
  average += kRate * (value - average);
}

}  // namespace

Speculator::Speculator(const SpeculationOptions& options,
                       std::unique_ptr<ModelDrafter> model_drafter, uint64_t hash_seed)
    : options_(options),
      hash_seed_(hash_seed),
      suffix_drafter_(options.suffix_store),
      model_drafter_(std::move(model_drafter)),
      scorer_(options.recycling),
      candidate_sets_(arena_.allocate<CandidateSet>(kMostQueries)) {
  if (options.recycling) recycling_drafter_.emplace();
  prices_.reserve(kMostRows);
  queries_.reserve(kMostQueries);
  leaders_.reserve(kMostRows);
  offers_.reserve(kMostQueries + kMostRows);
}

void Speculator::prepare(Job& job) const {
  uint64_t scope = hash_step(hash_seed_, job.tenant);
  if (job.cache_salt) {
    // Bytes go in above any token id, so that no salt reads as another salt and a context.
    constexpr uint64_t kSaltMark = uint64_t{1} << 32;
    for (const char byte : *job.cache_salt) {
      scope = hash_step(scope, kSaltMark + static_cast<unsigned char>(byte));
    }
  }
  job.draft_state().scope = scope;
  if (model_drafter_) model_drafter_->prepare(job);
}

void Speculator::draft(std::span<Sequence* const> running, const Demand& demand, int rows) {
  queries_.clear();
  offers_.clear();
  drafting_seconds_ = 0;
  base_rows_ = demand.decodes + demand.prefill_rows;
  const int room = std::min(rows, kMostRows) - base_rows_;
  if (room <= 0 || demand.decodes == 0 || plain_step_is_due()) return;

  const Instant start = steady_now();
  set_prices(room);
  if (model_drafter_) model_drafter_->begin_step(running.size() == 1);
  for (Sequence* sequence : running) {
    if (sequence->remaining() == 1 && !sequence->paused) open_query(Job::of(sequence), 1);
  }
  // Each round makes every open draft one token longer, so the draft model takes them as a batch.
  for (size_t first = 0; first < queries_.size();) {
    run_round(std::span(queries_).subspan(std::exchange(first, queries_.size())));
  }
  if (options_.branches) offer_branches();
  keep_best_offers();
  drafting_seconds_ = seconds_between(start, steady_now());
}

// Prices are relative to a step without drafts, so one must be timed now and then.
bool Speculator::plain_step_is_due() {
  constexpr int kLongestInterval = 128;
  if (options_.always_draft || steps_since_plain_ < plain_interval_) return false;
  plain_interval_ = std::min(2 * plain_interval_, kLongestInterval);
  return true;
}

double Speculator::worth_of(double chance) const {
  // A plausible guess that is rejected still shows what the target has in mind.
  const double worth_if_rejected = options_.recycling ? chance / 4 : 0;
  return chance + (1 - chance) * worth_if_rejected;
}

double Speculator::tokens_per_plain_step_time() const {
  return base_rows_ * std::max(1.0, tokens_ratio_ / time_ratio_);
}

void Speculator::set_prices(int room) {
  prices_.assign(room + 1, 0);
  least_price_ = 0;
  if (options_.always_draft) return;
  const double rate = tokens_per_plain_step_time();
  least_price_ = 1;
  for (int extra = 1; extra <= room; ++extra) {
    prices_[extra] = std::max(rate * (cost_.ratio(base_rows_, base_rows_ + extra) - 1),
                              prices_[extra - 1] + rate * kLeastRowShare);
    least_price_ = std::min(least_price_, prices_[extra] - prices_[extra - 1]);
  }
}

void Speculator::open_query(Job& job, float chance) {
  // The target adds a token of its own after the draft.
  const int longest = std::min({options_.max_draft_tokens, job.max_length() - job.known() - 1,
                                static_cast<int>(prices_.size()) - 1});
  if (job.drafted >= longest || queries_.size() == kMostQueries) return;
  CandidateSet& named = candidate_sets_[queries_.size()];
  named.clear();
  queries_.push_back({&job, &named, job.drafted, chance});
}

// Candidates that a grammar forbids leave the set, and text that it forces is guessed even if no
// drafter has named it.
Guess Speculator::leader_of(const DraftQuery& query) const {
  // Forced text is certain, but the model may cut it into other tokens.
  constexpr float kUsualCut = 0.85F;
  constexpr float kConvincing = 0.5F;

  Guide* guide = query.job->guide();
  if (options_.model_only) {
    const std::optional<TokenId> choice = query.named->model_choice;
    return choice ? Guess{*choice, 1} : Guess{};
  }
  if (guide == nullptr) return scorer_.score(query);
  query.named->keep_if([&](TokenId token) { return guide->allows(query.depth, token); });
  const Guess leader = scorer_.score(query);
  const std::optional<TokenId> forced = guide->forced_token(query.depth);
  if (!forced) return leader;
  if (leader.probability < kConvincing) return {*forced, kUsualCut};
  return {leader.token, std::max(leader.probability, kUsualCut)};
}

void Speculator::run_round(std::span<const DraftQuery> queries) {
  if (recycling_drafter_) recycling_drafter_->propose(queries);
  suffix_drafter_.propose(queries);
  leaders_.clear();
  for (const DraftQuery& query : queries) leaders_.push_back(leader_of(query));
  if (model_drafter_ && model_would_pay(queries)) ask_model(queries);

  for (size_t i = 0; i < queries.size(); ++i) {
    Job& job = *queries[i].job;
    const float chance = queries[i].chance * leaders_[i].probability;
    // Nothing follows a stop token, so its row would yield nothing.
    if (worth_of(chance) <= least_price_ || job.would_stop_at(leaders_[i].token)) continue;
    if (job.guide() != nullptr && !job.guide()->extend(job.drafted, leaders_[i].token)) continue;
    offers_.push_back({&job, job.drafted, chance});
    job.extend_draft(leaders_[i].token);
    open_query(job, chance);
  }
}

double Speculator::gain_from_model(const DraftQuery& query, double without,
                                   double row_price) const {
  // Of the other drafters, at a position that they have not seen yet.
  constexpr double kUsualProbability = 0.35;
  double gain = 0;
  double chance_without = query.chance;
  double chance_with = query.chance;
  for (int depth = query.depth; depth <= std::max(query.depth, model_drafter_->reach() - 1);
       ++depth) {
    chance_without *= without;
    chance_with *= without + (1 - without) * model_lift_;
    gain += std::max(0.0, chance_with - row_price) - std::max(0.0, chance_without - row_price);
    without = kUsualProbability;
  }
  // A better guess also improves the chances of those after it.
  constexpr double kWorthWithSuccessors = 1.5;
  return model_drafter_->reach() == 1 ? gain * kWorthWithSuccessors : gain;
}

bool Speculator::model_would_pay(std::span<const DraftQuery> queries) const {
  if (options_.always_draft) return true;
  const size_t room = prices_.size() - 1;
  const size_t taken = std::min(offers_.size(), room - 1);
  const size_t added = std::min(queries.size(), room - taken);
  const double row_price = (prices_[taken + added] - prices_[taken]) / static_cast<double>(added);
  double gain = 0;
  for (size_t i = 0; i < queries.size(); ++i) {
    gain += gain_from_model(queries[i], leaders_[i].probability, row_price);
  }
  return gain * cost_.seconds(base_rows_) >
         tokens_per_plain_step_time() * model_drafter_->expected_seconds(queries);
}

void Speculator::ask_model(std::span<const DraftQuery> queries) {
  try {
    model_drafter_->propose(queries);
  } catch (const std::exception& error) {
    log_warning("the draft model failed, and the step goes on without it: {}", error.what());
  }
  for (size_t i = 0; i < queries.size(); ++i) {
    if (!queries[i].named->model_choice) continue;
    const double without = leaders_[i].probability;
    leaders_[i] = leader_of(queries[i]);
    const double lift = (leaders_[i].probability - without) / std::max(1 - without, 0.25);
    follow_average(model_lift_, std::clamp(lift, -1.0, 1.0));
  }
}

// Each sequence offers its likeliest second guess, which is where its draft is least sure. A
// grammar has masks for the first guesses alone.
void Speculator::offer_branches() {
  for (const DraftQuery& query : queries_) {
    Job& job = *query.job;
    float& best = job.draft_state().branch_chance;
    if (query.depth == 0) best = 0;
    if (query.depth == job.drafted || job.guide() != nullptr) continue;
    const int position = job.known() + query.depth;
    for (const CandidateSet::Candidate& candidate : query.named->candidates()) {
      const float chance = query.chance * candidate.probability;
      if (chance <= best || candidate.token == job.tokens[position]) continue;
      best = chance;
      job.branch = Branch{position, candidate.token};
    }
  }
  for (const DraftQuery& query : queries_) {
    Job& job = *query.job;
    if (query.depth > 0 || !job.branch) continue;
    offers_.push_back(
        {&job, job.branch->position - job.known(), job.draft_state().branch_chance, true});
  }
}

void Speculator::keep_best_offers() {
  std::sort(offers_.begin(), offers_.end(), [](const Offer& a, const Offer& b) {
    return std::tie(b.chance, a.depth, a.is_branch) < std::tie(a.chance, b.depth, b.is_branch);
  });
  size_t kept = 0;
  double tokens = 0;
  double best_profit = 0;
  for (size_t count = 1; count <= offers_.size() && count < prices_.size(); ++count) {
    tokens += worth_of(offers_[count - 1].chance);
    if (tokens - prices_[count] < best_profit) continue;
    best_profit = tokens - prices_[count];
    kept = count;
  }
  for (const Offer& offer : std::span(offers_).subspan(kept)) {
    offer.is_branch ? offer.job->branch.reset() : offer.job->cut_draft(offer.depth);
  }
}

void Speculator::observe(const Step& step, double seconds) {
  for (const DraftQuery& query : queries_) {
    if (query.depth > query.job->accepted_in_trunk()) continue;
    scorer_.learn(query, query.job->sampled(query.depth));
  }
  for (Sequence* sequence : step.sequences) {
    Job& job = Job::of(sequence);
    if (!job.has_sampled()) continue;
    if (recycling_drafter_) recycling_drafter_->observe(job);
    suffix_drafter_.observe(job);
    if (model_drafter_) model_drafter_->observe(job);
  }
  if (model_drafter_) {
    // Hope returns slowly, so that a model which did badly on some text is tried on other text.
    model_lift_ += (kUsualModelLift - model_lift_) / 256;
    model_drafter_->age();
  }
  record_cost(step, seconds);
}

void Speculator::record_cost(const Step& step, double seconds) {
  const int rows = step.batch.rows();
  // Prefill rows cost less, as they need no logits.
  if (rows > kMostRows || base_rows_ != std::ssize(step.sequences)) return;
  uint64_t batch_id = 0;
  int accepted = 0;
  for (Sequence* sequence : step.sequences) {
    batch_id = hash_step(batch_id, sequence->arrival);
    accepted += Job::of(sequence).accepted();
  }
  if (batch_id != std::exchange(last_batch_id_, batch_id)) cost_.forget_level();
  cost_.record(rows, seconds);
  steps_since_plain_ = rows == base_rows_ ? 0 : steps_since_plain_ + 1;
  follow_average(tokens_ratio_, 1 + static_cast<double>(accepted) / base_rows_);
  const double overhead = std::min(drafting_seconds_ / cost_.seconds(rows), 1.0);
  follow_average(time_ratio_, std::max(1.0, cost_.ratio(base_rows_, rows)) * (1 + overhead));
}

void Speculator::release(Job& job) {
  suffix_drafter_.release(job);
  suspend(job);
}

void Speculator::suspend(Job& job) {
  if (model_drafter_) model_drafter_->release(job);
}

}  // namespace tokenmill
