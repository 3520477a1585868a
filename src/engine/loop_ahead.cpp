#include <algorithm>
#include <chrono>
#include <exception>
#include <utility>

#include "base/log.h"
#include "engine/loop.h"

// Planning a step while a device runs the one before. That one is committed as soon as it starts,
// and a placeholder stands for each token that it will draw. The next step starts once the tokens
// are there, so penalties see the real ones. A job that has ended by then has one row too
// many, and leaves when that step is committed. A grammar's mask needs the token before its job can
// be planned, so nothing is planned ahead of a step that draws for one.
namespace tokenmill {
namespace {

bool is_in(const Step* step, const Job& job) {
  return step != nullptr && std::ranges::find(step->sequences, &job) != step->sequences.end();
}

}  // namespace

// Drafts need the last token, but a step with this many sequences never has any.
bool Engine::Loop::may_run_ahead(const Step& step) const {
  return device_sampler_ && !step.sequences.empty() &&
         (!speculator_ || std::ssize(step.sequences) >= CostCurve::kMaxRows);
}

void Engine::Loop::run_ahead(const Step* step, Job::Time since) {
  while (step != nullptr && !step->sequences.empty()) {
    if (!start_ahead(*step)) return;
    time_share_.begin(*step, pacer_);
    commit_early(*step);
    const bool goes_on = may_run_ahead(*step);
    deliver();
    step = nullptr;
    if (goes_on && may_plan_ahead()) {
      for (Job* job : awaited_) job->tokens.push_back(kPendingToken);
      step = &plan(false);
    }
    try {
      device_sampler_->finish();
    } catch (const std::exception& error) {
      return lose_device(step, error.what());
    }
    collect(step);
    const auto now = std::chrono::steady_clock::now();
    time_share_.end(std::chrono::duration<double>(now - std::exchange(since, now)).count());
  }
  remove_finished(nullptr);
  deliver();
}

bool Engine::Loop::start_ahead(const Step& step) {
  started_ = std::chrono::steady_clock::now();
  running_batch_ = step.batch;
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    Job::of(step.sequences[i]).mark_scheduled(started_);
    const int last = step.batch.sequences[i].first_row + step.batch.sequences[i].row_count - 1;
    running_batch_.tokens[last] = step.sequences[i]->tokens[step.batch.positions[last]];
  }
  try {
    model_.forward(running_batch_);
    device_sampler_->start(running_batch_, step.logit_sequences, false);
    return true;
  } catch (const std::exception& error) {
    remove_finished(&step);
    fail_step(step, error.what());
    return false;
  }
}

void Engine::Loop::commit_early(const Step& step) {
  awaited_.clear();
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    Job& job = Job::of(step.sequences[i]);
    if (job.finished()) continue;
    const int rows = step.batch.sequences[i].row_count;
    if (rows == job.remaining()) awaited_.push_back(&job);
    job.verify(rows);
    job.settle(drafts_);
  }
  scheduler_.commit();
  remove_finished(nullptr);
}

bool Engine::Loop::may_plan_ahead() {
  // With no job left, waiting for work would leave the running step uncollected.
  if (jobs_.empty() || !wait_for_work()) return false;
  const auto ending = std::ranges::count_if(
      awaited_, [](const Job* job) { return job->known() + 1 == job->max_length(); });
  return ending < std::ssize(jobs_) &&
         std::ranges::none_of(
             jobs_, [](const auto& job) { return job->cancelled(); }) &&
         std::ranges::all_of(
             awaited_,
             [](const Job* job) { return job->has_sampled() && job->guide() == nullptr; });
}

void Engine::Loop::collect(const Step* next) {
  const auto end = std::chrono::steady_clock::now();
  pacer_.record(running_batch_, std::chrono::duration<double>(end - started_).count());
  ++steps_;
  for (Job* job : awaited_) {
    if (next != nullptr) job->tokens.pop_back();
    job->advance(end);
  }
}

void Engine::Loop::remove_finished(const Step* spared) {
  for (const auto& job : jobs_) {
    if (job->finished() && !is_in(spared, *job)) scheduler_.remove(*job);
  }
}

void Engine::Loop::lose_device(const Step* next, const char* error) {
  log_warning("the device failed, and all requests with it until a restart: {}", error);
  device_error_ = error;
  for (const auto& job : jobs_) job->finish(FinishReason::error, error);
  remove_finished(next);
  if (next != nullptr) scheduler_.abandon();
  deliver();
}

}  // namespace tokenmill
