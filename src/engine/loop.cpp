#include "engine/loop.h"

#include <algorithm>
#include <array>
#include <exception>
#include <iterator>
#include <random>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "engine/sizing.h"

namespace tokenmill {
namespace {

/// For the states and masks of grammars. The engines of a process share it.
constexpr double kGrammarTableBytes = 96 << 20;

std::unique_ptr<Speculator> make_speculator(const Model& model, Model* draft_model,
                                            ThreadPool& pool, const ModelLimits& limits,
                                            const EngineOptions& options) {
  if (!options.speculation.enabled) return nullptr;
  SpeculationOptions speculation = options.speculation;
  if (model.cache_layout().state_blocks > 0) {
    // The scheduler would cut longer drafts, after they had been paid for.
    speculation.max_draft_tokens = std::min(speculation.max_draft_tokens, kMaxUnfoldedRows);
  }
  if (!model.takes_branches()) speculation.branches = false;
  const uint64_t seed = fresh_seed();
  std::unique_ptr<ModelDrafter> model_drafter;
  if (draft_model != nullptr) {
    model_drafter = make_model_drafter(
        *draft_model, pool,
        {.limits = draft_limits(*draft_model, limits),
         .target_vocab_size = model.config().vocab_size,
         .prefix_caching = options.prefix_caching,
         .hash_seed = seed,
         .step_seconds = speculation.always_draft ? 0 : options.inter_token_budget_ms / 1000.0});
  }
  return std::make_unique<Speculator>(speculation, std::move(model_drafter), seed);
}

}  // namespace

uint64_t fresh_seed() {
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

Engine::Loop::Loop(Model& model, Model* draft_model, VisionEncoder* vision, ImageCache& images,
                   ThreadPool& pool, const ModelLimits& limits, const EngineOptions& options)
    : model_(model),
      pool_(pool),
      disk_(open_disk_cache(options, limits.kv_blocks)),
      scheduler_({.kv_blocks = limits.kv_blocks,
                  .max_sequences = limits.sequences,
                  .max_rows = limits.rows,
                  .context = limits.context,
                  .prefix_caching = options.prefix_caching,
                  .hash_seed = fresh_seed(),
                  .layout = model.cache_layout(),
                  .store = disk_.get()}),
      pacer_(model.config(), options.max_num_batched_tokens,
             options.inter_token_budget_ms / 1000.0),
      time_share_(limits.sequences),
      images_(vision, images, time_share_, limits.sequences),
      masks_(static_cast<size_t>(kGrammarTableBytes * std::min(1.0, options.memory_share)),
             time_share_),
      speculator_(make_speculator(model, draft_model, pool, limits, options)),
      governor_(options, model, scheduler_.cache(), draft_model,
                speculator_ ? speculator_->draft_cache() : nullptr) {
  samplers_.reserve(pool.size());
  for (int worker = 0; worker < pool.size(); ++worker) {
    samplers_.emplace_back(model.config().vocab_size);
  }
  if (model.can_queue_logits()) device_sampler_.emplace(model);
  awaited_.reserve(limits.sequences);
  stats_.kv_blocks = limits.kv_blocks;
  stats_.kv_tokens = pool_tokens(model.cache_layout(), limits);
  thread_ = std::thread([this] { run(); });
}

Engine::Loop::~Loop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

std::unique_ptr<DiskCache> Engine::Loop::open_disk_cache(const EngineOptions& options, int blocks) {
  if (options.disk_cache.folder.empty() || !options.prefix_caching) return nullptr;
  return std::make_unique<DiskCache>(options.disk_cache, model_, blocks, [this] {
    const std::lock_guard lock(mutex_);
    disk_has_news_ = true;
    wake_.notify_one();
  });
}

void Engine::Loop::enqueue(Jobs jobs) {
  {
    const std::lock_guard lock(mutex_);
    arrivals_.insert(arrivals_.end(), std::make_move_iterator(jobs.begin()),
                     std::make_move_iterator(jobs.end()));
  }
  wake_.notify_one();
}

EngineStats Engine::Loop::stats() const {
  const std::lock_guard lock(mutex_);
  EngineStats stats = stats_;
  stats.waiting += static_cast<int>(arrivals_.size());
  if (disk_) stats.disk = disk_->counts();
  return stats;
}

void Engine::Loop::run() {
  const Step* planned = nullptr;
  while (planned != nullptr || wait_for_work()) {
    if (planned == nullptr) drop_cancelled();
    const uint64_t steps_before = steps_;
    if (!jobs_.empty()) planned = step(planned);
    if (!disk_) continue;
    if (steps_ == steps_before && !jobs_.empty() && scheduler_.running().empty()) wait_for_disk();
    disk_->between_steps();
  }
  for (const auto& job : jobs_) {
    scheduler_.remove(*job);
    job->finish(FinishReason::cancelled);
  }
  deliver();
  if (disk_) disk_->between_steps();
}

void Engine::Loop::wait_for_disk() {
  // Nothing announces a cancelled request, or a disk that is too slow.
  constexpr std::chrono::milliseconds kLongestWait{20};
  std::unique_lock lock(mutex_);
  wake_.wait_for(lock, kLongestWait, [&] {
    return std::exchange(disk_has_news_, false) || stopping_ || !arrivals_.empty();
  });
}

bool Engine::Loop::wait_for_work() {
  std::unique_lock lock(mutex_);
  const auto has_work = [&] { return stopping_ || !jobs_.empty() || !arrivals_.empty(); };
  while (!has_work()) {
    lock.unlock();
    const auto next_check = governor_.while_idle();
    lock.lock();
    if (next_check) {
      wake_.wait_until(lock, *next_check, has_work);
    } else {
      wake_.wait(lock, has_work);
    }
  }
  for (auto& job : arrivals_) {
    scheduler_.add(*job, job->max_length());
    jobs_.push_back(std::move(job));
    ++stats_.waiting;
  }
  arrivals_.clear();
  return !stopping_;
}

void Engine::Loop::drop_cancelled() {
  bool any = false;
  for (const auto& job : jobs_) {
    if (!job->cancelled()) continue;
    scheduler_.remove(*job);
    job->finish(FinishReason::cancelled);
    any = true;
  }
  if (any) deliver();
}

const Step& Engine::Loop::plan(bool with_drafts) {
  scheduler_.admit();
  for (Sequence* sequence : scheduler_.running()) {
    Job& job = Job::of(sequence);
    if (job.is_started()) continue;
    job.start();
    if (speculator_) speculator_->prepare(job);
  }
  const int prefill_rows = time_share_.pause(scheduler_.running());
  images_.prepare(scheduler_.running());
  masks_.prepare(scheduler_.running());
  const Demand demand = scheduler_.demand();
  int rows = pacer_.rows_for(demand);
  if (demand.prefill_rows > prefill_rows) rows = std::min(rows, demand.decodes + prefill_rows);
  if (speculator_ && with_drafts) {
    speculator_->draft(scheduler_.running(), demand, rows);
    masks_.prepare_drafts(scheduler_.running());
  }
  return scheduler_.plan(rows);
}

const Step* Engine::Loop::step(const Step* planned) {
  if (planned == nullptr) governor_.before_step();
  const auto start = steady_now();
  const Step& step = planned != nullptr ? *planned : plan(true);
  publish_stats();
  time_share_.begin(step, pacer_);
  const Step* next = nullptr;
  if (!step.sequences.empty()) next = run_step(step, planned != nullptr || may_overlap(step));
  if (next == nullptr || next->sequences.empty()) {
    next = nullptr;
    remove_finished(nullptr);
    deliver();
  }
  time_share_.end(seconds_between(start, steady_now()));
  return next;
}

const Step* Engine::Loop::run_step(const Step& step, bool overlaps) {
  const Batch* begun = std::exchange(begun_, nullptr);
  const std::exception_ptr begin_error = std::exchange(begin_error_, nullptr);
  if (!device_error_.empty()) return fail_step(step, device_error_.c_str());
  if (!governor_.wait_for_memory([&] { return is_unwanted(step); })) {
    return fail_step(step, MemoryGovernor::kNoMemory);
  }
  const auto start = steady_now();
  const Batch& batch = begun != nullptr ? *begun : overlaps ? copy_batch(step, steps_) : step.batch;
  try {
    if (begin_error) std::rethrow_exception(begin_error);
    for (Sequence* sequence : step.sequences) Job::of(sequence).mark_scheduled(start);
    if (begun == nullptr) begin(batch);
    // A token that is forced is written at once, over the one that the step before has drawn.
    for (Sequence* sequence : step.sequences) {
      if (Job& job = Job::of(sequence); overlaps && !job.finished()) job.deliver();
    }
    sample_all(step, batch, overlaps);
  } catch (const std::exception& error) {
    return fail_step(step, error.what());
  }
  auto end = steady_now();
  commit(step, overlaps ? std::nullopt : std::optional(seconds_between(start, end)));

  const Step* next = nullptr;
  if (overlaps) {
    next = plan_ahead(may_overlap(step));
    if (next != nullptr) begin_ahead(*next);
    try {
      device_sampler_->finish();
    } catch (const std::exception& error) {
      return lose_device(next, error.what());
    }
    end = steady_now();
  }
  pacer_.record(batch, seconds_between(start, end));
  ++steps_;
  for (Job* job : awaited_) {
    if (next != nullptr) job->tokens.pop_back();
    job->advance(end);
  }
  return next;
}

void Engine::Loop::commit(const Step& step, std::optional<double> seconds) {
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    Job& job = Job::of(step.sequences[i]);
    if (!job.finished()) job.verify(step.batch.sequences[i].row_count);
  }
  if (speculator_ && seconds) speculator_->observe(step, *seconds);
  for (Sequence* sequence : step.sequences) {
    if (Job& job = Job::of(sequence); !job.finished()) job.settle(drafts_);
  }
  scheduler_.commit();
  awaited_.clear();
  for (Sequence* sequence : step.sequences) {
    Job& job = Job::of(sequence);
    if (!job.finished() && job.remaining() == 0) awaited_.push_back(&job);
  }
}

void Engine::Loop::remove_finished(const Step* spared) {
  for (const auto& job : jobs_) {
    if (!job->finished()) continue;
    if (spared == nullptr || std::ranges::count(spared->sequences, job.get()) == 0)
      scheduler_.remove(*job);
  }
}

bool Engine::Loop::is_unwanted(const Step& step) const {
  const auto is_cancelled = [](Sequence* sequence) { return Job::of(sequence).cancelled(); };
  const std::lock_guard lock(mutex_);
  return stopping_ || std::ranges::all_of(step.sequences, is_cancelled);
}

const Step* Engine::Loop::fail_step(const Step& step, const char* error) {
  log_warning("a step failed, and its {} requests with it: {}", step.sequences.size(), error);
  remove_finished(&step);
  scheduler_.abandon();
  for (Sequence* sequence : step.sequences) {
    Job& job = Job::of(sequence);
    if (!job.finished()) job.finish(FinishReason::error, error);
  }
  deliver();
  return nullptr;
}

void Engine::Loop::begin(const Batch& batch) {
  model_.forward(batch);
  if (device_sampler_) device_sampler_->project(batch);
}

void Engine::Loop::sample_all(const Step& step, const Batch& batch, bool overlaps) {
  if (device_sampler_) {
    device_sampler_->start(batch, step.logit_sequences, speculator_ && !overlaps);
    if (!overlaps) device_sampler_->finish();
    return;
  }
  const int wanted = static_cast<int>(batch.logit_rows.size());
  for (int first = 0; first < wanted; first += kMaxLogitRows) {
    sample(step, first, std::min(kMaxLogitRows, wanted - first));
  }
}

void Engine::Loop::sample(const Step& step, int first, int count) {
  const size_t vocab_size = model_.config().vocab_size;
  const std::span<const float> logits = model_.logits(first, count);
  std::array<double, kMaxLogitRows> seconds{};
  const auto read = [&](Sequence* sequence, int index, int worker) {
    const int position = step.batch.positions[step.batch.logit_rows[first + index]];
    Job::of(sequence).read_logits(position, logits.subspan(index * vocab_size, vocab_size),
                                  samplers_[worker], speculator_ != nullptr);
  };
  // A step with branches is small enough for one call.
  count -= static_cast<int>(step.batch.trunks.size());
  pool_.run(count, [&](int index, int worker) {
    const auto start = steady_now();
    read(step.logit_sequences[first + index], index, worker);
    seconds[index] = seconds_between(start, steady_now());
  });
  for (int index = count; const int trunk : step.batch.trunks) {
    if (Job::of(step.sequences[trunk]).take_branch()) read(step.sequences[trunk], index, 0);
    ++index;
  }
  const int workers = std::min(count, pool_.size());
  for (int index = 0; index < count; ++index) {
    time_share_.charge(step.logit_sequences[first + index]->tenant, seconds[index] / workers);
  }
}

void Engine::Loop::publish_stats() {
  const std::lock_guard lock(mutex_);
  stats_ = {scheduler_.stats(), stats_.kv_blocks, stats_.kv_tokens, steps_, drafts_};
  stats_.images = images_.counts();
}

void Engine::Loop::deliver() {
  // First, so that a consumer who has seen a finish also sees its blocks freed.
  publish_stats();
  for (const auto& job : jobs_) {
    job->deliver();
    if (!job->is_started()) continue;
    if (job->finished()) {
      if (speculator_) speculator_->release(*job);
    } else if (!job->is_running) {
      if (speculator_) speculator_->suspend(*job);
      job->suspend();
    }
  }
  std::erase_if(jobs_, [](const auto& job) { return job->finished(); });
}

}  // namespace tokenmill
