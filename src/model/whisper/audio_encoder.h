#pragma once

#include <span>
#include <vector>

#include "model/encoder/encoder.h"
#include "model/whisper/window_layout.h"

namespace tokenmill {

/// Whisper's encoder: two convolutions, as products of each frame with its neighbours, and then the
/// ordinary layers.
class AudioEncoder {
 public:
  AudioEncoder(const WhisperConfig& config, const FindTensor& find, const ModelOptions& options,
               ThreadPool& pool);

  size_t weight_bytes() const { return encoder_.weight_bytes(); }

  /// Starts on a window: kWindowFrames frames of features, one after another.
  void embed(std::span<const float> features, const WindowLayout& layout);
  void run_layer(int layer) { encoder_.run_layers(layer, layer + 1); }
  /// After the last layer: the layout's rows, which last until the next window.
  std::span<const float> finish();

 private:
  int mel_bins_;
  Encoder encoder_;
  Linear first_convolution_{};
  Linear second_convolution_{};
  MatrixId positions_{};
  Norm final_norm_{};
  BufferId frame_taps_{};
  BufferId hidden_taps_{};
  PackedBatch window_;
  Batch ops_;  ///< The same rows, with the layout's positions and then with its table.
  std::vector<float> frame_rows_;
  std::vector<float> hidden_rows_;
};

}  // namespace tokenmill
