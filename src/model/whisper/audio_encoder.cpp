#include "model/whisper/audio_encoder.h"

#include <array>

namespace tokenmill {
namespace {

/// A convolution's inputs, as its weights have them: for each channel, the frame before, the frame
/// itself and the one after.
constexpr int kTaps = 3;

/// Writes `channels` as one tap of a row; the row after the last is passed over.
void write_tap(std::span<const float> channels, int tap, int row, std::vector<float>& rows) {
  if (row == kWindowRows) return;
  float* target = &rows[row * channels.size() * kTaps + tap];
  for (const float value : channels) {
    *target = value;
    target += kTaps;
  }
}

}  // namespace

AudioEncoder::AudioEncoder(const WhisperConfig& config, const FindTensor& find,
                           const ModelOptions& options, ThreadPool& pool)
    : mel_bins_(config.mel_bins), encoder_(config.encoder) {
  using Kind = Scope::Kind;
  const Scope scope = encoder_.scope();
  const int width = config.encoder.hidden_size;
  first_convolution_ = scope.linear("conv1", width, kTaps * mel_bins_, true, Kind::unquantized);
  second_convolution_ = scope.linear("conv2", width, kTaps * width, true, Kind::sensitive);
  positions_ = scope.linear("embed_positions", kWindowRows, width, false, Kind::positions).weight;
  final_norm_ = scope.norm("layer_norm", width);
  frame_taps_ = scope.buffer("frame taps", kTaps * mel_bins_);
  hidden_taps_ = scope.buffer("hidden taps", kTaps * width);
  encoder_.load(find, options, pool);
  encoder_.reserve({.rows = kWindowRows, .sequences = 1, .context = kWindowRows});
  window_.add(kWindowRows);
  hidden_rows_.resize(size_t{kWindowRows} * kTaps * width);
}

void AudioEncoder::embed(std::span<const float> features) {
  Backend& backend = encoder_.backend();
  const size_t width = encoder_.config().hidden_size;
  const auto convolve = [&](const Linear& weights, BufferId taps, std::span<const float> rows) {
    backend.write(taps, rows);
    backend.linear({"convolution", taps, 0, kWindowRows},
                   std::array{LinearOutput{weights, encoder_.residual(), false, Activation::gelu}});
  };
  encoder_.begin(window_);
  // The second convolution has a stride of two, so the first takes even and odd frames in turn.
  for (const int parity : {0, 1}) {
    frame_rows_.assign(size_t{kWindowRows} * kTaps * mel_bins_, 0);
    for (int row = 0; row < kWindowRows; ++row) {
      for (int tap = 0; tap < kTaps; ++tap) {
        const int frame = 2 * row + parity + tap - 1;
        if (frame < 0 || frame == kWindowFrames) continue;
        write_tap(features.subspan(frame * mel_bins_, mel_bins_), tap, row, frame_rows_);
      }
    }
    convolve(first_convolution_, frame_taps_, frame_rows_);
    const std::span<const float> hidden = backend.read(encoder_.residual(), kWindowRows);
    for (int row = 0; row < kWindowRows; ++row) {
      const std::span<const float> channels = hidden.subspan(row * width, width);
      write_tap(channels, 1 + parity, row, hidden_rows_);
      if (parity == 1) write_tap(channels, 0, row + 1, hidden_rows_);
    }
  }
  convolve(second_convolution_, hidden_taps_, hidden_rows_);
  backend.add_positions(positions_, encoder_.residual());
}

std::span<const float> AudioEncoder::finish() {
  encoder_.normalise(final_norm_, kWindowRows);
  return encoder_.backend().read(encoder_.residual(), kWindowRows);
}

}  // namespace tokenmill
