#include "scheduler/scheduler.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/cache_needs.h"

namespace tokenmill {
namespace {

/// The fewest blocks that are worth waiting a step for a store.
constexpr int kLeastStoredBlocks = 2;

bool is_at(const Sequence& sequence, Restore::Stage stage) {
  return sequence.restore && sequence.restore->stage == stage;
}

void insert_by_arrival(std::vector<Sequence*>& list, Sequence& sequence) {
  const auto earlier = [&](const Sequence* other) { return other->arrival < sequence.arrival; };
  list.insert(std::partition_point(list.begin(), list.end(), earlier), &sequence);
}

void swap_tables(Sequence& a, Sequence& b) {
  a.blocks.swap(b.blocks);
  a.path.swap(b.path);
}

/// How many of the follower's positions the cache could supply from the leader's.
int shareable_prefix(const Sequence& follower, const Sequence& leader) {
  if (!same_salt(follower.cache_salt, leader.cache_salt)) return 0;
  const auto first = follower.tokens.begin();
  const auto last = first + std::min({follower.next_logit, leader.known(),
                                      first_difference(follower.image_runs, leader.image_runs)});
  return static_cast<int>(std::mismatch(first, last, leader.tokens.begin()).first - first);
}

/// Whichever of two prompts is computed first should leave a checkpoint where they part.
void note_forks(Sequence& newcomer, std::span<Sequence* const> running) {
  for (Sequence* other : running) {
    if (other->remaining() <= 1) continue;
    const int shared = shareable_prefix(newcomer, *other);
    if (shared == newcomer.next_logit) continue;
    newcomer.landmarks.note_fork(shared, newcomer.computed);
    other->landmarks.note_fork(shared, other->computed);
  }
}

bool shares_states(const SchedulerOptions& options) {
  return options.layout.state_blocks > 0 && options.prefix_caching;
}

/// Whether the leader's next rows lead to a checkpoint that is worth the follower's wait.
bool leads(const Sequence& leader, const Sequence& follower) {
  const int shared = shareable_prefix(follower, leader);
  return shared - follower.computed >= 2 * kLeastCheckpointGain &&
         shared / kBlockTokens > leader.computed / kBlockTokens;
}

/// Whose rows serve `sequence` best: its own, unless another is further into their common prefix.
Sequence& furthest_leader(Sequence& sequence, std::span<Sequence* const> prefilling) {
  Sequence* furthest = &sequence;
  for (Sequence* other : prefilling) {
    if (other->computed > furthest->computed && leads(*other, sequence)) furthest = other;
  }
  return *furthest;
}

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options) : options_(options), cache_(options) {
  cache_.prepare(trial_, options.context);
  running_.reserve(options.max_sequences);
  ready_.reserve(options.max_sequences);
  prefilling_.reserve(options.max_sequences);
  step_.sequences.reserve(options.max_sequences);
  step_.logit_sequences.reserve(options.max_rows);
  reserve_batch(step_.batch, options.max_rows, options.max_sequences, options.context,
                options.layout);
}

void Scheduler::add(Sequence& sequence, int max_length) {
  sequence.landmarks = {.prompt = sequence.known()};
  sequence.length_limit = max_length;
  // Preemption must find room in the queue.
  const size_t sequences = waiting_.size() + running_.size() + 1;
  if (waiting_.capacity() < sequences) waiting_.reserve(2 * sequences);
  shares_.join(sequence);
  sequence.arrival = ++arrivals_;
  waiting_.push_back(&sequence);
}

void Scheduler::remove(Sequence& sequence) {
  const bool was_running = std::exchange(sequence.is_running, false);
  std::erase(was_running ? running_ : waiting_, &sequence);
  release(sequence);
  shares_.leave(sequence, was_running);
}

void Scheduler::admit() {
  for (Sequence* sequence : running_) {
    if (is_at(*sequence, Restore::Stage::read)) finish_restore(*sequence);
  }
  for (Sequence* sequence : running_) {
    if (!is_at(*sequence, Restore::Stage::reading)) catch_up(*sequence);
  }
  // One sequence always fits, so this leaves one that can advance.
  while (running_.size() > 1 && spare_blocks() < 0) {
    count_blocks();
    preempt(FairShare::next_to_preempt(running_, Resource::blocks));
  }
  for (Sequence* sequence : running_) {
    if (is_at(*sequence, Restore::Stage::found)) start_restore(*sequence);
  }
  while (!waiting_.empty() && admit_next()) continue;
  ready_.clear();
  std::ranges::copy_if(running_, std::back_inserter(ready_),
                       [](const Sequence* sequence) { return !sequence->restore; });
}

void Scheduler::search_store(Sequence& sequence) {
  const int first = sequence.computed / kBlockTokens;
  const int end = sequence.next_logit / kBlockTokens;
  if (options_.store == nullptr || end - first < kLeastStoredBlocks) return;
  if (!options_.store->is_available()) return;
  sequence.restore = Restore{.first = first, .end = end};
  options_.store->search(sequence);
}

/// Takes what the search has found as it would a hit in memory, and has the store fill it in.
void Scheduler::start_restore(Sequence& sequence) {
  // A prefix that several want is read once.
  const auto reads_for_it = [&](const Sequence* other) {
    return is_at(*other, Restore::Stage::reading) &&
           std::min(shareable_prefix(sequence, *other), other->computed) >=
               sequence.computed + kLeastStoredBlocks * kBlockTokens;
  };
  if (std::ranges::any_of(running_, reads_for_it)) return;
  Restore& restore = *sequence.restore;
  restore.resumed = sequence.computed;
  const int hit = cache_.find_hit(sequence, &restore);
  if (hit > sequence.computed && options_.store->is_available() &&
      cache_.cost_of_hit(sequence, hit) <= spare_blocks()) {
    restore.blocks = cache_.adopt_stored(sequence, hit);
  }
  if (restore.blocks.empty()) return sequence.restore.reset();
  restore.stage = Restore::Stage::reading;
  restore.end = hit / kBlockTokens;
  options_.store->read(sequence);
}

void Scheduler::finish_restore(Sequence& sequence) {
  const Restore restore = *std::exchange(sequence.restore, std::nullopt);
  cache_.publish_stored(sequence, std::span(restore.blocks).first(restore.filled));
  if (restore.filled < restore.blocks.size()) {
    cache_.release_all(sequence);
    cache_.adopt(sequence, cache_.find_hit(sequence));
  }
  if (restore.filled > 0)
    totals_.restored_tokens += std::max(0, sequence.computed - restore.resumed);
}

void Scheduler::offer_to_store(const Sequence& sequence) {
  if (options_.store == nullptr) return;
  std::vector<StoredBlock> blocks = cache_.worth_storing(sequence);
  if (!blocks.empty()) options_.store->offer(sequence, std::move(blocks));
}

void Scheduler::release(Sequence& sequence) {
  std::erase(ready_, &sequence);
  if (std::exchange(sequence.restore, std::nullopt)) {
    options_.store->cancel(sequence);
  } else {
    cache_.keep_last_checkpoint(sequence);
    offer_to_store(sequence);
  }
  cache_.release_all(sequence);
}

// Only a tenant that holds fewer blocks passes a sequence whose turn it is, or a long one would
// never find room.
bool Scheduler::admit_next() {
  Sequence& next = FairShare::next_to_admit(waiting_, Resource::slots);
  if (std::ssize(running_) == options_.max_sequences) {
    Sequence& victim = FairShare::next_to_preempt(running_, Resource::slots);
    if (!FairShare::should_yield_slot(victim, next)) return false;
    preempt(victim);
  }
  if (take_blocks_for(next)) return true;
  if (std::ssize(running_) + 1 == options_.max_sequences)
    return false;  // The last slot is its own.
  Sequence& other = FairShare::next_to_admit(waiting_, Resource::blocks);
  return other.share->blocks < next.share->blocks && take_blocks_for(other);
}

/// Admits the sequence, at the expense of a tenant with more than its share if need be.
bool Scheduler::take_blocks_for(Sequence& sequence) {
  while (!try_admit(sequence)) {
    count_blocks();
    Sequence& victim = FairShare::next_to_preempt(running_, Resource::blocks);
    if (!FairShare::should_yield_blocks(victim, blocks_of(victim), sequence, blocks_of(sequence))) {
      return false;
    }
    preempt(victim);
  }
  return true;
}

/// As if it shared none.
int64_t Scheduler::blocks_of(const Sequence& sequence) const {
  return blocks_needed(options_.layout, sequence.known(), options_.max_rows);
}

void Scheduler::count_blocks() {
  shares_.clear_blocks();
  for (const Sequence* sequence : running_) sequence->share->blocks += blocks_of(*sequence);
}

Demand Scheduler::demand() const {
  Demand demand;
  for (const Sequence* sequence : ready_) {
    if (sequence->remaining() == 1) {
      ++(sequence->paused ? demand.paused_decodes : demand.decodes);
    } else if (!sequence->paused) {
      demand.prefill_rows += sequence->remaining();
      demand.deepest_prefill = std::max(demand.deepest_prefill, sequence->computed);
      demand.scores_prompt |= sequence->next_logit < sequence->known() - 1;
    }
  }
  return demand;
}

int Scheduler::spare_blocks() const {
  int spare = cache_.available();
  for (const Sequence* sequence : running_) {
    spare -= cache_.blocks_owed(*sequence, sequence->known());
  }
  return spare;
}

/// What the running sequences take when each starts another block.
int Scheduler::blocks_to_grow() const {
  return static_cast<int>(running_.size() * options_.layout.windows.size());
}

/// Takes what the cache has gained for a running sequence, unless others were promised the room.
void Scheduler::catch_up(Sequence& sequence) {
  const int hit = cache_.find_hit(sequence);
  if (hit == sequence.computed) return;
  const int cost = cache_.cost_of_hit(sequence, hit);
  if (cost <= 0 || cost <= spare_blocks()) cache_.adopt(sequence, hit);
}

bool Scheduler::try_admit(Sequence& sequence) {
  swap_tables(sequence, trial_);
  cache_.adopt(sequence, cache_.find_hit(sequence));
  // The others must be able to grow, or the newcomer would be preempted at once, and to leave a
  // checkpoint.
  int margin = blocks_to_grow();
  if (options_.prefix_caching) margin += options_.layout.state_blocks;
  if (!running_.empty() &&
      spare_blocks() - cache_.blocks_owed(sequence, sequence.known()) < margin) {
    cache_.release_all(sequence);
    swap_tables(sequence, trial_);
    return false;
  }
  swap_tables(sequence, trial_);
  cache_.prepare(sequence, sequence.length_limit);
  sequence.blocks = trial_.blocks;
  sequence.path = trial_.path;
  trial_.blocks.clear();
  trial_.path.clear();
  if (options_.layout.state_blocks > 0) note_forks(sequence, running_);
  shares_.on_admit(sequence, waiting_);
  std::erase(waiting_, &sequence);
  insert_by_arrival(running_, sequence);
  sequence.is_running = true;
  search_store(sequence);
  return true;
}

void Scheduler::preempt(Sequence& sequence) {
  release(sequence);
  sequence.blocks.shrink_to_fit();
  sequence.path.shrink_to_fit();
  sequence.is_running = sequence.paused = false;
  FairShare::on_preempt(sequence);
  std::erase(running_, &sequence);
  insert_by_arrival(waiting_, sequence);
  ++totals_.preemptions;
}

const Step& Scheduler::plan(int rows) {
  step_.batch.clear();
  step_.sequences.clear();
  step_.logit_sequences.clear();
  prefilling_.clear();
  rows = std::min(rows, options_.max_rows);
  fit_drafts(rows);
  for (Sequence* sequence : ready_) {
    if (sequence->paused) continue;
    if (sequence->remaining() > 1) {
      prefilling_.push_back(sequence);
    } else if (sequence->remaining() == 1 && step_.batch.rows() < rows) {
      plan_rows(*sequence, 1 + sequence->drafted);
    }
  }
  plan_prefills(rows - step_.batch.rows());
  plan_branches(rows);
  return step_;
}

void Scheduler::plan_branches(int rows) {
  Batch& batch = step_.batch;
  for (int trunk = 0; trunk < std::ssize(step_.sequences); ++trunk) {
    Sequence& sequence = *step_.sequences[trunk];
    if (!sequence.branch) continue;
    const int depth = sequence.branch->position - sequence.known();
    if (depth < 0 || depth >= sequence.drafted || batch.rows() >= rows ||
        batch.trunks.size() == kMaxBranches ||
        spare_blocks() < std::ssize(options_.layout.windows)) {
      sequence.branch.reset();
      continue;
    }
    batch.logit_rows.push_back(batch.rows());
    cache_.add_branch(sequence, trunk, batch);
    batch.adapt_last(sequence.adapter.get());
    describe_images(sequence.image_runs, batch);
  }
}

void Scheduler::fit_drafts(int rows) {
  for (const Sequence* sequence : ready_) rows -= sequence->paused ? 0 : sequence->remaining();
  const int groups = std::max(1, static_cast<int>(options_.layout.windows.size()));
  int blocks = std::max(0, spare_blocks()) / groups;
  for (Sequence* sequence : ready_) {
    if (sequence->drafted == 0) continue;
    const int own_blocks = blocks_for(sequence->known());
    const int slots = (own_blocks + blocks) * kBlockTokens - sequence->known();
    sequence->cut_draft(std::clamp(rows, 0, std::min(slots, cache_.longest_draft(*sequence))));
    rows -= sequence->drafted;
    blocks -= blocks_for(sequence->known() + sequence->drafted) - own_blocks;
  }
}

// Chunks end on block boundaries where they can, since only full blocks are shared: sequences with
// one prompt then take up each other's work, even within a step.
void Scheduler::plan_prefills(int rows) {
  const size_t first_prefill = step_.sequences.size();
  for (bool first = true; rows > 0 && !prefilling_.empty(); first = false) {
    Sequence& chosen = FairShare::next_to_prefill(prefilling_);
    if (!first && rows < std::min(kBlockTokens, chosen.remaining())) return;
    if (should_wait(chosen, first_prefill)) return;
    catch_up(chosen);
    Sequence& sequence = shares_states(options_) ? furthest_leader(chosen, prefilling_) : chosen;
    int chunk = std::min(rows, sequence.remaining());
    const int past_boundary = (sequence.computed + chunk) % kBlockTokens;
    if (chunk < sequence.remaining() && chunk > past_boundary) chunk -= past_boundary;
    chunk = cache_.chunk_end(sequence, sequence.computed, sequence.computed + chunk) -
            sequence.computed;
    chunk = uncut_end(sequence.image_runs, sequence.computed, sequence.computed + chunk) -
            sequence.computed;
    if (chunk > rows && !first) return;
    shares_.on_prefill(chosen, chunk, prefilling_);
    std::erase(prefilling_, &sequence);
    plan_rows(sequence, chunk);
    rows -= chunk;
  }
}

// A recurrent state can be shared only once its step has ended, so a sequence whose prefix another
// is computing waits for the checkpoint.
bool Scheduler::should_wait(const Sequence& sequence, size_t first_prefill) const {
  return shares_states(options_) &&
         std::ranges::any_of(std::span(step_.sequences).subspan(first_prefill),
                             [&](const Sequence* other) { return leads(*other, sequence); });
}

void Scheduler::plan_rows(Sequence& sequence, int rows) {
  const int end = sequence.computed + rows;
  const int hits = std::max(0, sequence.computed - sequence.reached);
  sequence.cached_tokens += hits;
  totals_.prefix_cache_hits += hits;
  if (sequence.reached == 0 && options_.prefix_caching)
    totals_.prefix_cache_queries += sequence.known();
  sequence.reached = std::max(sequence.reached, std::min(end, sequence.known()));

  Batch& batch = step_.batch;
  step_.sequences.push_back(&sequence);
  cache_.add_rows(sequence, sequence.computed, end, batch);
  batch.adapt_last(sequence.adapter.get());
  describe_images(sequence.image_runs, batch);
  for (int position = std::max(sequence.computed, sequence.next_logit); position < end;
       ++position) {
    batch.logit_rows.push_back(batch.rows() - (end - position));
    step_.logit_sequences.push_back(&sequence);
  }
}

void Scheduler::commit() {
  for (size_t i = 0; i < step_.sequences.size(); ++i) {
    Sequence& sequence = *step_.sequences[i];
    const int planned = sequence.computed + step_.batch.sequences[i].row_count;
    cache_.settle_branch(sequence);
    cache_.finish_rows(sequence, std::min(planned, sequence.known()));
    cache_.release_from(sequence, sequence.computed);
    sequence.reached = std::max(sequence.reached, sequence.computed);
    sequence.next_logit = std::max(sequence.next_logit, sequence.computed);
  }
  keep_checkpoints();
  // A prompt is stored at once, since the answer may take long or never end.
  for (size_t i = 0; i < step_.sequences.size(); ++i) {
    const Sequence& sequence = *step_.sequences[i];
    const int first = step_.batch.positions[step_.batch.sequences[i].first_row];
    const int prompt = sequence.landmarks.prompt;
    if (first < prompt && sequence.computed >= prompt) offer_to_store(sequence);
  }
}

// A checkpoint takes only blocks that are spare, so it never causes a preemption.
void Scheduler::keep_checkpoints() {
  const int cost = options_.layout.state_blocks;
  if (cost == 0) return;
  int spare = spare_blocks() - blocks_to_grow();
  for (Sequence* sequence : step_.sequences) {
    if (spare < cost || !CacheManager::is_at_checkpoint(*sequence)) continue;
    cache_.keep_checkpoint(*sequence);
    spare -= cost;
  }
}

void Scheduler::abandon() {
  for (Sequence* sequence : step_.sequences) cache_.abandon_rows(*sequence);
  for (Sequence* sequence : step_.sequences) remove(*sequence);
}

SchedulerStats Scheduler::stats() const {
  SchedulerStats stats = totals_;
  stats.running = static_cast<int>(running_.size());
  stats.waiting = static_cast<int>(waiting_.size());
  stats.kv_blocks_in_use = cache_.in_use();
  return stats;
}

}  // namespace tokenmill
