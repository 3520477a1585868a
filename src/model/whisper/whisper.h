#pragma once

#include <filesystem>
#include <span>

#include "model/whisper/audio_encoder.h"
#include "model/whisper/text_decoder.h"

namespace tokenmill {

class WhisperTensors;

/// Whisper's encoder and decoder. A window is encoded in slices, so that others can be decoded
/// meanwhile. One thread at a time may use it.
class Whisper {
 public:
  /// Loads a model folder. `pool` must outlive the model.
  Whisper(const std::filesystem::path& folder, const ModelOptions& options, ThreadPool& pool);

  const WhisperConfig& config() const { return config_; }
  size_t weight_bytes() const { return encoder_.weight_bytes() + decoder_.weight_bytes(); }
  TextDecoder& decoder() { return decoder_; }

  /// The first slice of a window for this slot of the decoder. It abandons any other window.
  void begin_encoding(std::span<const float> features, const WindowSlot& slot);
  /// The next slice. True after the last.
  bool continue_encoding();

 private:
  Whisper(const WhisperTensors& tensors, const ModelOptions& options, ThreadPool& pool);

  WhisperConfig config_;
  AudioEncoder encoder_;
  TextDecoder decoder_;
  WindowSlot slot_;
  int slice_ = 0;
};

}  // namespace tokenmill
