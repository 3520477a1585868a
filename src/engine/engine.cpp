#include "engine/engine.h"

#include <utility>

#include "base/log.h"
#include "engine/loop.h"
#include "engine/sizing.h"
#include "engine/validation.h"

namespace tokenmill {

Engine::Engine(Model& model, ThreadPool& pool, const EngineOptions& options,
               std::vector<TokenId> eos_tokens, Model* draft_model)
    : vocab_size_(model.config().vocab_size),
      eos_tokens_(std::move(eos_tokens)),
      suppressed_tokens_(options.suppressed_tokens) {
  for (std::vector<TokenId>* tokens : {&eos_tokens_, &suppressed_tokens_}) {
    std::erase_if(*tokens, [&](TokenId token) { return token < 0 || token >= vocab_size_; });
  }
  if (!options.speculation.enabled) draft_model = nullptr;
  const Sizing sizing = size_engine(model, options, model.free_bytes(), draft_model);
  if (!sizing.notice.empty()) log_line(LogLevel::warning, sizing.notice);
  max_model_len_ = sizing.limits.context;
  model.reserve(sizing.limits);
  if (draft_model != nullptr) draft_model->reserve(draft_limits(*draft_model, sizing.limits));
  loop_ = std::make_unique<Loop>(model, draft_model, pool, sizing.limits, options);
}

Engine::~Engine() = default;

void Engine::validate(const Request& request) const {
  validate_request(request, vocab_size_, max_model_len_);
}

std::unique_ptr<Generation> Engine::submit(Request request,
                                           const std::function<void()>& on_update) {
  std::vector<Request> requests;
  requests.push_back(std::move(request));
  return std::move(submit_all(std::move(requests), on_update).front());
}

std::vector<std::unique_ptr<Generation>> Engine::submit_all(
    std::vector<Request> requests, const std::function<void()>& on_update) {
  for (const Request& request : requests) validate(request);
  Loop::Jobs jobs;
  std::vector<std::unique_ptr<Generation>> generations;
  for (Request& request : requests) {
    if (!request.sampling.seed) request.sampling.seed = fresh_seed();
    // Finite, so that a constraint which allows nothing else is still followed.
    constexpr float kSuppression = -1e30F;
    for (const TokenId token : suppressed_tokens_) {
      request.sampling.logit_bias.emplace_back(token, kSuppression);
    }
    jobs.push_back(
        std::make_unique<Job>(std::move(request), max_model_len_, eos_tokens_, on_update));
    generations.push_back(jobs.back()->open());
  }
  loop_->enqueue(std::move(jobs));
  return generations;
}

EngineStats Engine::stats() const {
  return loop_->stats();
}

}  // namespace tokenmill
