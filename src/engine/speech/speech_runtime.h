#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "engine/model_runtime.h"
#include "engine/speech/transcription.h"
#include "text/tokenizer.h"

namespace tokenmill {

class SpeechLoop;
struct SpeechTokens;
class Whisper;

/// A speech model that is loaded and running. It batches the windows of all requests on a thread of
/// its own, and gives each the same result alone or in any batch. Thread-safe.
class SpeechRuntime final : public ModelRuntime {
 public:
  SpeechRuntime(const RuntimeOptions& options, const std::filesystem::path& path);
  /// Unfinished requests end as cancelled.
  ~SpeechRuntime() override;

  /// Throws UsageError for a language, task or token that the model does not have. `on_update`, if
  /// given, is called from the engine's thread when there is something new to take() or samples are
  /// wanted again; it must not block, and is not called once the Transcription is destroyed.
  std::unique_ptr<Transcription> submit(SpeechRequest request,
                                        const std::function<void()>& on_update = {});

  bool is_multilingual() const;
  /// Whether a token of a segment is a timestamp, and if so its seconds from the window's start.
  std::optional<double> timestamp_of(TokenId token) const;

  Task task() const override { return Task::transcribe; }
  int max_model_len() const override;
  EngineStats stats() const override;
  const Tokenizer& tokenizer() const override { return *tokenizer_; }

 private:
  ThreadPool pool_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::unique_ptr<Whisper> model_;
  std::unique_ptr<SpeechTokens> special_;
  std::unique_ptr<SpeechLoop> loop_;
};

}  // namespace tokenmill
