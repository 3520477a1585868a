#include "cli/speech/transcriber.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "cli/chat/printable.h"
#include "cli/speech/live_transcript.h"
#include "cli/speech/sample_reader.h"

namespace tokenmill {
namespace {

/// A stream that sends nothing for this long may have paused for good.
constexpr std::chrono::milliseconds kStallTime(700);

std::atomic<bool> listening_interrupted = false;

/// The first SIGINT is only noted, and a second ends the program.
void note_first_interrupt() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == SIG_IGN) return;  // As in a script's background job.
  action.sa_handler = [](int /*number*/) { listening_interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
}

SpeechUpdate wait_for_speech(Transcription& transcription) {
  SpeechUpdate update = transcription.wait();
  if (update.finish == FinishReason::error) fail("transcription failed: {}", update.error);
  return update;
}

}  // namespace

Transcriber::Transcriber(SpeechRuntime& runtime, SpeechRequest request, TranscriptFormat format)
    : runtime_(runtime), request_(std::move(request)), format_(format), writer_(format, request_) {
  request_.timestamps = shows_times(format);
  runtime_.submit(request_);  // A stream may be silent for long before it shows the mistake.
}

void Transcriber::print_recording(const Source& source) {
  const std::unique_ptr<Transcription> transcription = runtime_.submit(request_);
  size_t given = 0;
  bool more = true;
  for (bool last = false; !last;) {
    while (more && transcription->wants_samples()) {
      std::vector<float> samples;
      more = source(samples, kSpeechWindowSamples);
      given += samples.size();
      transcription->append(samples);
      if (!more) transcription->end_input();
    }
    SpeechUpdate update = wait_for_speech(*transcription);
    last = update.finish.has_value();
    print({std::move(update.text), std::move(update.segments), last, std::move(update.language),
           static_cast<double>(given) / kSpeechSampleRate});
  }
}

void Transcriber::print_stream(SampleReader& reader) {
  while (reader.waiting() == 0 && !reader.has_ended()) reader.wait_for(1, kStallTime);
  reader.wait_out_burst();
  if (!reader.has_ended()) return print_live(reader);
  // It was a file, and gets a file's result.
  print_recording([&](std::vector<float>& samples, size_t count) {
    samples = reader.take(count);
    return !samples.empty();
  });
}

void Transcriber::print_live(SampleReader& reader) {
  note_first_interrupt();
  LiveTranscript live(
      {.hear = std::bind_front(&Transcriber::hear, this),
       .spell = [this](TokenId token) { return runtime_.tokenizer().token_bytes(token); }},
      request_);
  while (!listening_interrupted && !(reader.has_ended() && reader.waiting() <= live.room())) {
    if (live.unheard() < LiveTranscript::kStepSamples) {
      reader.wait_for(LiveTranscript::kStepSamples - live.unheard(), kStallTime);
    }
    live.append(reader.take(live.room()));
    print_utterance(live.unheard() > 0 ? live.step() : live.release());
  }
  if (reader.waiting() > 0) live.append(reader.take(live.room()));
  print_utterance(live.finish());
  if (listening_interrupted) std::raise(SIGINT);
  reader.take(0);  // Throws if the stream ended in a failure.
}

SpeechUpdate Transcriber::hear(SpeechRequest request, std::span<const float> samples) {
  const std::unique_ptr<Transcription> transcription = runtime_.submit(std::move(request));
  transcription->append(samples);
  transcription->end_input();
  SpeechUpdate whole;
  while (!whole.finish) {
    SpeechUpdate update = wait_for_speech(*transcription);
    whole.text += update.text;
    std::ranges::move(update.segments, std::back_inserter(whole.segments));
    whole.language = update.language;
    whole.finish = update.finish;
  }
  return whole;
}

/// As text, each utterance is a line, so that a program which reads lines gets it at once.
void Transcriber::print_utterance(TranscriptEvent event) {
  if (format_ != TranscriptFormat::text) return print(event);
  line_is_open_ = line_is_open_ || !event.text.empty();
  event.last = line_is_open_ && (event.last || !event.segments.empty());
  print(event);
  if (!event.last) return;
  line_is_open_ = false;
  writer_ = TranscriptWriter(format_, request_);
}

void Transcriber::print(const TranscriptEvent& event) {
  fmt::print("{}{}", printable_text(writer_.write(event)),
             event.last && is_json_format(format_) ? "\n" : "");
  if (std::fflush(stdout) != 0) fail("cannot write to standard output");
}

}  // namespace tokenmill
