#include "engine/speech/speech_loop.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/clock.h"
#include "base/log.h"

namespace tokenmill {
namespace {

/// Once a step has this many rows, windows with more than one wait for the next.
constexpr size_t kSpeechStepRows = 256;

}  // namespace

SpeechLoop::SpeechLoop(Whisper& model, const SpeechTokens& special, int slots)
    : model_(model), chooser_(special), slots_(slots) {
  stats_.kv_blocks = slots * model.decoder().slot_blocks();
  stats_.kv_tokens = slots * special.context;
  thread_ = std::thread([this] { run(); });
}

SpeechLoop::~SpeechLoop() {
  is_stopping_ = true;
  doorbell_->ring();
  thread_.join();
}

void SpeechLoop::enqueue(std::unique_ptr<SpeechJob> job) {
  const std::lock_guard lock(mutex_);
  arrivals_.push_back(std::move(job));
  ++stats_.waiting;
  doorbell_->ring();
}

EngineStats SpeechLoop::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void SpeechLoop::run() {
  for (doorbell_->reset(); !is_stopping_; doorbell_->reset()) {
    try {
      if (take_turn()) continue;
      // One slot stays, since touching its pages again would slow each request of a quiet server.
      model_.decoder().release(1, std::exchange(touched_slots_, 0));
      doorbell_->wait();
    } catch (const std::exception& error) {
      log_warning("the speech engine failed: {}", error.what());
      end_all(FinishReason::error, error.what());
    }
  }
  gather_jobs();
  end_all(FinishReason::cancelled, {});
}

void SpeechLoop::end_all(FinishReason reason, const std::string& error) {
  for (const auto& job : slots_) {
    if (job) job->finish(reason, error);
  }
  for (const auto& job : queue_) job->finish(reason, error);
}

/// Frees the slots of closed windows, drops jobs that are over, and queues new ones.
void SpeechLoop::gather_jobs() {
  int running = 0;
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    std::unique_ptr<SpeechJob>& job = slots_[slot];
    if (job && (job->is_over() || !job->has_open_window())) {
      queue_.push_back(std::move(job));
      if (slot == encoding_) encoding_ = kNoSlot;
    }
    if (job) ++running;
  }
  queue_.remove_if([](const auto& job) {
    if (!job->is_over()) return false;
    job->finish(FinishReason::cancelled);
    return true;
  });
  const std::lock_guard lock(mutex_);
  queue_.splice(queue_.end(), arrivals_);
  stats_.running = running;
  stats_.waiting = static_cast<int>(queue_.size());
  stats_.kv_blocks_in_use = running * model_.decoder().slot_blocks();
  stats_.steps = steps_;
}

/// The first ready job of the tenant that has had least time, if a slot is free.
SpeechLoop::Jobs::iterator SpeechLoop::next_to_encode() {
  auto next = queue_.end();
  if (std::ranges::find(slots_, nullptr, &std::unique_ptr<SpeechJob>::get) == slots_.end()) {
    return next;
  }
  for (auto job = queue_.begin(); job != queue_.end(); ++job) {
    const bool is_sooner =
        next == queue_.end() || turns_.used((*job)->tenant()) < turns_.used((*next)->tenant());
    if (is_sooner && (*job)->is_ready()) next = job;
  }
  return next;
}

bool SpeechLoop::take_turn() {
  gather_jobs();
  std::vector<int> decoding;
  std::vector<uint64_t> decoding_tenants;
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    if (!slots_[slot] || slot == encoding_) continue;
    decoding.push_back(slot);
    decoding_tenants.push_back(slots_[slot]->tenant());
  }
  const auto next = next_to_encode();
  std::vector<uint64_t> working = decoding_tenants;
  if (next != queue_.end()) working.push_back((*next)->tenant());
  if (encoding_ != kNoSlot) working.push_back(slots_[encoding_]->tenant());
  turns_.settle(working);
  if (working.empty()) return std::ranges::any_of(queue_, &SpeechJob::is_over);

  const Instant start = steady_now();
  const uint64_t tenant = working.back();
  const bool can_encode = working.size() > decoding.size();
  ++steps_;
  if (!can_encode || (!decoding.empty() && turns_.decodes_first(decoding_tenants, tenant))) {
    decode(decoding);
    turns_.charge_decoding(decoding_tenants, seconds_between(start, steady_now()));
    return true;
  }
  if (encoding_ == kNoSlot) {
    open_window(next);
  } else if (model_.continue_encoding()) {
    encoding_ = kNoSlot;
  }
  turns_.charge_encoding(tenant, seconds_between(start, steady_now()));
  return true;
}

void SpeechLoop::open_window(Jobs::iterator queued) {
  const std::vector<float> features = (*queued)->open_window(model_.config().decoder);
  if (features.empty()) return queue_.splice(queue_.end(), queue_, queued);
  encoding_ = static_cast<int>(
      std::ranges::find(slots_, nullptr, &std::unique_ptr<SpeechJob>::get) - slots_.begin());
  touched_slots_ = std::max(touched_slots_, encoding_ + 1);
  slots_[encoding_] = std::move(*queued);
  queue_.erase(queued);
  model_.begin_encoding(features,
                        {encoding_, slots_[encoding_]->layout(), slots_[encoding_]->trace()});
}

void SpeechLoop::decode(const std::vector<int>& slots) {
  struct LogitRow {
    WindowDecoder* decoder;
    int position;
  };
  std::vector<DecoderRows> windows;
  std::vector<LogitRow> wanted;
  size_t rows = 0;
  for (const int slot : slots) {
    WindowDecoder& decoder = slots_[slot]->decoder();
    DecoderRows next = decoder.next_rows();
    if (next.tokens.size() > 1 && rows >= kSpeechStepRows) continue;
    next.slot = slot;
    rows += next.tokens.size();
    for (const int position : next.logit_positions) wanted.push_back({&decoder, position});
    windows.push_back(next);
  }
  model_.decoder().forward(windows);

  const size_t vocab_size = model_.config().decoder.vocab_size;
  const auto total = static_cast<int>(wanted.size());
  std::span<float> logits;
  for (int row = 0, first = 0, end = 0; row < total; ++row) {
    const auto [decoder, position] = wanted[row];
    if (!decoder->wants(position)) continue;
    // The head is not computed for what follows a wrong draft token.
    if (row >= end) {
      first = row;
      end = std::min(total, first + TextDecoder::kMostLogitRows);
      logits = model_.decoder().logits(first, end - first);
    }
    decoder->consume(position, logits.subspan((row - first) * vocab_size, vocab_size), chooser_);
  }
  for (const DecoderRows& window : windows) slots_[window.slot]->report();
}

}  // namespace tokenmill
