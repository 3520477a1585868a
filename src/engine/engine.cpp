#include "engine/engine.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/images/image_cache.h"
#include "engine/loop.h"
#include "engine/sizing.h"
#include "engine/validation.h"
#include "model/adapter/load_adapter.h"

namespace tokenmill {

Engine::Engine(Model& model, ThreadPool& pool, const EngineOptions& options,
               std::vector<TokenId> eos_tokens, Model* draft_model, VisionEncoder* vision)
    : config_(model.config()),
      takes_images_(vision != nullptr),
      eos_tokens_(std::move(eos_tokens)),
      suppressed_tokens_(options.suppressed_tokens) {
  for (std::vector<TokenId>* tokens : {&eos_tokens_, &suppressed_tokens_}) {
    std::erase_if(*tokens, [&](TokenId token) { return token < 0 || token >= config_.vocab_size; });
  }
  if (model.takes_adapters()) adapter_layout_ = adapter_layout(config_);
  if (!options.speculation.enabled) draft_model = nullptr;
  const Sizing sizing = size_engine(model, options, model.free_bytes(), draft_model,
                                    takes_images_ ? vision->most_bidirectional_rows() : 0);
  if (!sizing.notice.empty()) log_line(LogLevel::warning, sizing.notice);
  max_model_len_ = sizing.limits.context;
  model.reserve(sizing.limits);
  if (draft_model != nullptr) draft_model->reserve(draft_limits(*draft_model, sizing.limits));
  // Only digests that go to disk can meet another encoder's.
  const bool names_encoder = takes_images_ && !options.disk_cache.folder.empty();
  images_ = std::make_unique<ImageCache>(options.prefix_caching ? options.image_cache_bytes : 0,
                                         names_encoder ? vision->identity() : "");
  loop_ =
      std::make_unique<Loop>(model, draft_model, vision, *images_, pool, sizing.limits, options);
}

Engine::~Engine() = default;

void Engine::validate(const Request& request) const {
  if (!request.images.empty() && !takes_images_) fail<UsageError>("this model takes no images");
  if (request.adapter && request.adapter->layout() != adapter_layout_) {
    fail<UsageError>("the adapter was loaded for a model of another shape; load it again");
  }
  validate_request(request, config_.vocab_size, max_model_len_);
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
    jobs.back()->image_runs = runs_of(jobs.back()->images(), config_);
    generations.push_back(jobs.back()->open());
  }
  loop_->enqueue(std::move(jobs));
  return generations;
}

EngineStats Engine::stats() const {
  return loop_->stats();
}

}  // namespace tokenmill
