#include "service/held_generation.h"

#include <utility>

namespace tokenmill {

HeldGeneration::HeldGeneration(std::unique_ptr<Generation> running, const Tokenizer& tokenizer,
                               const CompletionParams& params, int opening_tokens)
    : running_(std::move(running)),
      text_(tokenizer, params.text),
      confidence_(opening_tokens),
      wants_alternatives_(params.sampling.logprobs.value_or(0) > 0) {}

void HeldGeneration::watch() {
  if (!running_) return;
  GenerationUpdate update = running_->take();
  // How far the engine ran past a stop string depends on the load, so those tokens do not count.
  const TextDelta delta = text_.feed(update);
  for (int i = 0; i < delta.tokens; ++i) confidence_.add(update.tokens[i]);
  hold(std::move(update));
  if (!delta.finish) return;
  confidence_.end();
  running_.reset();
}

void HeldGeneration::cancel() {
  if (running_) running_->cancel();
}

GenerationUpdate HeldGeneration::release(bool block) {
  if (running_) hold(block && held_.tokens.empty() ? running_->wait() : running_->take());
  std::vector<ScoredToken> tokens = std::exchange(held_.tokens, {});
  std::vector<ScoredToken> prompt_scores = std::exchange(held_.prompt_scores, {});
  GenerationUpdate update = held_;
  update.tokens = std::move(tokens);
  update.prompt_scores = std::move(prompt_scores);
  return update;
}

void HeldGeneration::hold(GenerationUpdate update) {
  for (ScoredToken& token : update.tokens) {
    if (!wants_alternatives_) token.top.clear();
    held_.tokens.push_back(std::move(token));
  }
  update.tokens = std::move(held_.tokens);
  if (update.prompt_scores.empty()) update.prompt_scores = std::move(held_.prompt_scores);
  held_ = std::move(update);
}

}  // namespace tokenmill
