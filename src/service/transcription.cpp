#include "service/transcription.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "engine/speech/speech_runtime.h"
#include "media/audio/audio.h"
#include "service/service.h"

namespace tokenmill {
namespace {

static_assert(kAudioSampleRate == kSpeechSampleRate);

/// What one task decodes. It takes some milliseconds, and then other keys have a turn.
constexpr size_t kSamplesPerTask = 10 * kAudioSampleRate;
/// What a reply keeps of a generated token: its text, id and times, and a share of its segment.
constexpr size_t kTranscriptBytesPerToken = 96;

/// Calls `read`, and blames the request's file for what that refuses.
template <typename Read>
auto reading_recording(const Read& read) {
  try {
    return read();
  } catch (const UsageError& error) {
    refuse_field("file", fmt::format("cannot be transcribed: {}", error.what()));
  }
}

/// What a request shares with the task that decodes for it, which may outlast it.
struct RecordingFeed {
  struct Slice {
    size_t samples;
    bool last;
  };

  Slice advance() {
    std::vector<float> samples;
    const bool more = reading_recording([&] { return decoder->read(samples, kSamplesPerTask); });
    transcription->append(samples);
    if (!more) transcription->end_input();
    return {samples.size(), !more};
  }

  std::shared_ptr<ModelVersion> model;
  std::string file;
  std::unique_ptr<AudioDecoder> decoder;
  std::unique_ptr<Transcription> transcription;
};

size_t spectrogram_bytes(double seconds) {
  const auto samples = static_cast<size_t>(seconds * kAudioSampleRate) + kSpeechWindowSamples;
  return std::min(samples * sizeof(float), Transcription::kMostBytes);
}

class RunningTranscription final : public Stream<TranscriptEvent> {
 public:
  /// `ticket` holds the memory for a recording of `expected_seconds`.
  RunningTranscription(Admission& admission, Call& call, std::shared_ptr<RecordingFeed> feed,
                       std::unique_ptr<Admission::Ticket> ticket, double expected_seconds)
      : call_(call.shared_from_this()),
        record_(*call.completion),
        feed_(std::move(feed)),
        metrics_(feed_->model->metrics),
        ticket_(std::move(ticket)),
        further_memory_(admission.memory(), call.tenant),
        expected_seconds_(expected_seconds),
        times_{.arrival = call.arrival} {
    if (call.records_outputs) record_.outputs.resize(1);
  }
  RunningTranscription(const RunningTranscription&) = delete;
  RunningTranscription& operator=(const RunningTranscription&) = delete;

  ~RunningTranscription() override { retire(FinishReason::cancelled); }

  /// Not before the first samples, so that a stream of a bad file gets a status too.
  bool accepted() override {
    if (samples_ == 0) feed();
    return samples_ > 0;
  }

  bool poll(std::vector<TranscriptEvent>& out) override {
    feed();
    SpeechUpdate update = feed_->transcription->take();
    if (update.finish == FinishReason::error || update.finish == FinishReason::cancelled) {
      retire(FinishReason::error);
      fail("transcription failed: {}", update.error.empty() ? "it was cancelled" : update.error);
    }
    count(update);
    // The engine can finish before the task that gave it the last samples has said how many.
    const bool last = update.finish && !decoding_;
    if (last) retire(*update.finish);
    if (last || !update.text.empty() || !update.segments.empty()) {
      out.push_back({std::move(update.text), std::move(update.segments), last,
                     std::move(update.language), seconds(), record_.usage.prompt,
                     record_.usage.output});
    }
    return last;
  }

 private:
  double seconds() const { return static_cast<double>(samples_) / kAudioSampleRate; }

  void feed() {
    if (decoding_) collect_slice();
    if (decoding_ || decoded_all_ || !feed_->transcription->wants_samples()) return;
    // A few bytes can be minutes of sound, so a small file is no small task.
    const Executor& queue = call_->patient_queue ? call_->patient_queue : call_->queue;
    decoding_.emplace(queue, [feed = feed_] { return feed->advance(); }, call_->wake);
    if (!queue) call_->wake();
  }

  void collect_slice() {
    try {
      const RecordingFeed::Slice* slice = decoding_->get();
      if (slice == nullptr) return;
      samples_ += slice->samples;
      decoded_all_ = slice->last;
      decoding_.reset();
    } catch (const ApiError&) {
      retire(FinishReason::error);
      throw;
    }
  }

  void count(const SpeechUpdate& update) {
    const Instant now = steady_now();
    TokenUsage& usage = record_.usage;
    const int64_t read = std::llround(seconds() * kTokensPerAudioSecond) + update.prompt_tokens;
    ticket_->charge_tokens(read - usage.prompt + update.generated_tokens - usage.output, now);
    metrics_.count_prompt(read - usage.prompt);
    usage.prompt = read;
    for (; usage.output < update.generated_tokens; ++usage.output)
      metrics_.count_token(times_, now);
    record_.scheduled = times_.scheduled = update.first_scheduled;
    record_.first_token = times_.first_token;
    if (call_->records_outputs) record_.outputs[0] += update.text;

    const size_t unforeseen = spectrogram_bytes(std::max(seconds(), expected_seconds_)) -
                              spectrogram_bytes(expected_seconds_);
    if (!further_memory_.extend(unforeseen + usage.output * kTranscriptBytesPerToken)) {
      retire(FinishReason::error);
      throw memory_full();
    }
  }

  void retire(FinishReason reason) {
    if (record_.finish) return;
    record_.finish = reason;
    ticket_->release(1);
    metrics_.count_finish(reason, times_, record_.usage.prompt, record_.usage.output);
  }

  const std::shared_ptr<Call> call_;
  CompletionRecord& record_;
  const std::shared_ptr<RecordingFeed> feed_;
  ModelMetrics& metrics_;
  const std::unique_ptr<Admission::Ticket> ticket_;
  FairBudget::Claim further_memory_;
  const double expected_seconds_;
  SequenceTimes times_;
  std::optional<Deferred<RecordingFeed::Slice>> decoding_;
  size_t samples_ = 0;
  bool decoded_all_ = false;
};

}  // namespace

StreamPtr<TranscriptEvent> start_transcription(Service& service, TranscriptionRequest request,
                                               Call& call) {
  service.address(call, request.model);
  auto feed = std::make_shared<RecordingFeed>();
  feed->model = service.find(call, request.model);
  auto& runtime = feed->model->as<SpeechRuntime>(Task::transcribe);
  feed->file = std::move(request.file);
  const double seconds = reading_recording([&] {
    feed->decoder = open_audio(feed->file, kMaxRecordingSeconds);
    return measure_audio(feed->file, kMaxRecordingSeconds, call.cancelled);
  });
  request.speech.tenant = call.tenant;
  feed->transcription = runtime.submit(std::move(request.speech), call.wake);
  const size_t bytes = feed->file.size() + feed->decoder->held_bytes() + spectrogram_bytes(seconds);
  auto ticket = service.admission.admit({.tenant = call.tenant,
                                         .model = feed->model->name(),
                                         .bytes = bytes,
                                         .deposit = call.deposit},
                                        runtime.stats().running, steady_now());
  return std::make_unique<RunningTranscription>(service.admission, call, std::move(feed),
                                                std::move(ticket), seconds);
}

}  // namespace tokenmill
