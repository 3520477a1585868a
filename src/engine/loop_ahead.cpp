#include <algorithm>

#include "base/log.h"
#include "engine/loop.h"

// The part of the loop that keeps a device busy between steps.
namespace tokenmill {

// Drafts need the last token, but a step with this many sequences never has any.
bool Engine::Loop::may_overlap(const Step& step) const {
  return device_sampler_ && (!speculator_ || std::ssize(step.sequences) >= CostCurve::kMaxRows);
}

const Step* Engine::Loop::plan_ahead(bool wanted) {
  remove_finished(nullptr);
  deliver();
  // With no job left, waiting for work would leave the running step uncollected.
  if (!wanted || jobs_.empty() || !wait_for_work()) return nullptr;
  const auto ends = [](const Job* job) { return job->known() + 1 == job->max_length(); };
  // A grammar's mask needs the token before its job can be planned.
  const auto needs_token = [](const Job* job) {
    return !job->has_sampled() || job->guide() != nullptr;
  };
  if (std::ranges::count_if(awaited_, ends) == std::ssize(jobs_) ||
      std::ranges::any_of(awaited_, needs_token) ||
      std::ranges::any_of(jobs_, [](const auto& job) { return job->cancelled(); })) {
    return nullptr;
  }
  for (Job* job : awaited_) job->tokens.push_back(kPendingToken);
  return &plan(false);
}

const Batch& Engine::Loop::copy_batch(const Step& step, uint64_t number) {
  Batch& batch = device_batches_[number % device_batches_.size()];
  batch = step.batch;
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    const Job& job = Job::of(step.sequences[i]);
    const int last = batch.sequences[i].first_row + batch.sequences[i].row_count - 1;
    const TokenId token = job.tokens[batch.positions[last]];
    batch.tokens[last] = token == kPendingToken ? device_sampler_->stand_in(job) : token;
  }
  return batch;
}

void Engine::Loop::begin_ahead(const Step& next) {
  if (!model_.accelerator()->takes_drawn_tokens()) return;
  const Batch& batch = copy_batch(next, steps_ + 1);
  if (std::ranges::none_of(batch.tokens, [](TokenId token) { return token <= kFirstDrawnToken; })) {
    return;
  }
  begun_ = &batch;
  try {
    begin(batch);
  } catch (const std::exception&) {
    begin_error_ = std::current_exception();
  }
}

const Step* Engine::Loop::lose_device(const Step* next, const char* error) {
  log_warning("the device failed, and all requests with it until a restart: {}", error);
  device_error_ = error;
  for (const auto& job : jobs_) job->finish(FinishReason::error, error);
  remove_finished(next);
  if (next != nullptr) scheduler_.abandon();
  deliver();
  return nullptr;
}

}  // namespace tokenmill
