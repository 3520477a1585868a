#include "engine/speech/speech_runtime.h"

#include <algorithm>
#include <future>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "engine/loop.h"
#include "engine/sizing.h"
#include "engine/speech/speech_loop.h"

namespace tokenmill {
namespace {

/// How many windows are decoded together. Each reads its own encoder's rows at every step, so past
/// a few they save little more.
int speech_slots(const EngineOptions& options, size_t slot_bytes) {
  constexpr size_t kMostSlots = 16;
  const auto share = static_cast<double>(available_memory_bytes()) / 2 * options.memory_share;
  const size_t bytes = options.kv_cache_bytes.value_or(static_cast<size_t>(share));
  if (bytes < slot_bytes) {
    fail(
        "one window's keys and values take {}, and the KV cache may take {}; free some memory, "
        "raise --kv-cache-memory-bytes or use --kv-cache-dtype f16",
        describe_bytes(slot_bytes), describe_bytes(bytes));
  }
  return static_cast<int>(
      std::min<size_t>({bytes / slot_bytes, kMostSlots, options.max_num_seqs + size_t{0}}));
}

}  // namespace

SpeechRuntime::SpeechRuntime(const RuntimeOptions& options, const std::filesystem::path& path)
    : pool_(options.threads.value_or(default_thread_count())) {
  const Instant start = steady_now();
  auto tokenizer = std::async(std::launch::async, [&] { return Tokenizer::load(path); });
  model_ = std::make_unique<Whisper>(path, options.loading, pool_);
  tokenizer_ = tokenizer.get();
  special_ =
      std::make_unique<SpeechTokens>(SpeechTokens::read(path, *tokenizer_, model_->config()));
  TextDecoder& decoder = model_->decoder();
  const int slots = speech_slots(options.engine, decoder.slot_bytes());
  decoder.reserve(slots);
  loop_ = std::make_unique<SpeechLoop>(*model_, *special_, slots);
  log_info(
      "loaded {} in {:.2f} s: whisper, {} of weights, KV cache up to {} ({} window{}), {} thread{}",
      options.model, seconds_between(start, steady_now()), describe_bytes(model_->weight_bytes()),
      describe_bytes(slots * decoder.slot_bytes()), slots, slots == 1 ? "" : "s", pool_.size(),
      pool_.size() == 1 ? "" : "s");
}

SpeechRuntime::~SpeechRuntime() = default;

std::unique_ptr<Transcription> SpeechRuntime::submit(SpeechRequest request,
                                                     const std::function<void()>& on_update) {
  if (!request.seed) request.seed = fresh_seed();
  auto channel =
      std::make_shared<SpeechChannel>(model_->config().mel_bins, loop_->doorbell(), on_update);
  auto job = std::make_unique<SpeechJob>(std::move(request), *special_, *tokenizer_, channel);
  std::unique_ptr<Transcription> transcription = SpeechChannel::open(std::move(channel));
  loop_->enqueue(std::move(job));
  return transcription;
}

bool SpeechRuntime::is_multilingual() const {
  return special_->is_multilingual();
}

std::optional<double> SpeechRuntime::timestamp_of(TokenId token) const {
  if (!special_->is_timestamp(token)) return std::nullopt;
  return static_cast<double>(special_->frame_of(token)) / kFramesPerSecond;
}

int SpeechRuntime::max_model_len() const {
  return special_->context;
}

EngineStats SpeechRuntime::stats() const {
  return loop_->stats();
}

}  // namespace tokenmill
