#include "engine/mailbox.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/log.h"

namespace tokenmill {
namespace {

constexpr int kReservedUnreadTokens = 1024;

}  // namespace

class Mailbox::Reader final : public Generation {
 public:
  explicit Reader(std::shared_ptr<Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() override { mailbox_->close(); }

  GenerationUpdate take() override { return mailbox_->take(false); }
  GenerationUpdate wait() override { return mailbox_->take(true); }
  void cancel() override { mailbox_->cancelled_ = true; }

 private:
  std::shared_ptr<Mailbox> mailbox_;
};

Mailbox::Mailbox(std::function<void()> on_update) {
  if (on_update) on_update_ = std::make_shared<std::function<void()>>(std::move(on_update));
}

void Mailbox::reserve(int max_tokens, int alternatives) {
  const std::lock_guard lock(mutex_);
  entries_.reserve(std::min(max_tokens, kReservedUnreadTokens));
  alternatives_.reserve(entries_.capacity() * alternatives);
}

void Mailbox::shrink() {
  const std::lock_guard lock(mutex_);
  entries_.shrink_to_fit();
  alternatives_.shrink_to_fit();
}

std::unique_ptr<Generation> Mailbox::open(std::shared_ptr<Mailbox> mailbox) {
  return std::make_unique<Reader>(std::move(mailbox));
}

void Mailbox::post(std::span<const ScoredToken> tokens, GenerationUpdate& update) {
  std::unique_lock lock(mutex_);
  const bool was_empty = entries_.empty();
  for (const ScoredToken& token : tokens) {
    entries_.push_back(
        {{token.token, token.logprob}, token.rank, static_cast<int>(token.top.size()), token.time});
    alternatives_.insert(alternatives_.end(), token.top.begin(), token.top.end());
  }
  if (!update.prompt_scores.empty()) prompt_scores_ = std::exchange(update.prompt_scores, {});
  rest_ = update;
  lock.unlock();
  if (was_empty) notify();
}

void Mailbox::notify() {
  posted_.notify_all();
  const std::lock_guard lock(callback_mutex_);
  const auto on_update = on_update_;
  try {
    if (on_update) (*on_update)();
  } catch (const std::exception& error) {
    log_warning("cancelling a request whose consumer failed: {}", error.what());
    cancelled_ = true;
  }
}

GenerationUpdate Mailbox::take(bool block) {
  std::unique_lock lock(mutex_);
  if (block) posted_.wait(lock, [&] { return !entries_.empty() || rest_.finish; });
  GenerationUpdate update = rest_;
  update.prompt_scores = std::exchange(prompt_scores_, {});
  update.tokens.reserve(entries_.size());
  auto top = alternatives_.begin();
  for (const Entry& entry : entries_) {
    update.tokens.push_back({entry.chosen.token, entry.chosen.logprob, entry.rank,
                             std::vector(top, top + entry.alternatives), entry.time});
    top += entry.alternatives;
  }
  entries_.clear();
  alternatives_.clear();
  lock.unlock();
  if (update.finish) shrink();
  return update;
}

void Mailbox::close() {
  cancelled_ = true;
  const std::lock_guard lock(callback_mutex_);
  on_update_.reset();
}

}  // namespace tokenmill
