#include "model/whisper/audio_encoder.h"

#include <array>

namespace tokenmill {
namespace {

/// A convolution's inputs, as its weights have them: for each channel, the frame before, the frame
/// itself and the one after.
constexpr int kTaps = 3;

/// Writes `channels` as one tap of a row; the row after the last is passed over.
void write_tap(std::span<const float> channels, int tap, int row, std::vector<float>& rows) {
  if (row * channels.size() * kTaps == rows.size()) return;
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
}

void AudioEncoder::embed(std::span<const float> features, const WindowLayout& layout) {
  const int count = layout.rows();
  Backend& backend = encoder_.backend();
  const size_t width = encoder_.config().hidden_size;
  const auto convolve = [&](const Linear& weights, BufferId taps, std::span<const float> rows) {
    backend.write(taps, rows);
    backend.linear({"convolution", taps, 0, count},
                   std::array{LinearOutput{weights, encoder_.residual(), false, Activation::gelu}});
  };
  window_.clear();
  window_.add(count);
  encoder_.begin(window_);
  // Padding is the same everywhere, so the convolutions can take the first rows for the sample's.
  hidden_rows_.resize(count * kTaps * width);
  // The second convolution has a stride of two, so the first takes even and odd frames in turn.
  for (const int parity : {0, 1}) {
    frame_rows_.assign(static_cast<size_t>(count) * kTaps * mel_bins_, 0);
    for (int row = 0; row < count; ++row) {
      for (int tap = 0; tap < kTaps; ++tap) {
        const int frame = 2 * row + parity + tap - 1;
        if (frame < 0 || frame == kWindowFrames) continue;
        write_tap(features.subspan(frame * mel_bins_, mel_bins_), tap, row, frame_rows_);
      }
    }
    convolve(first_convolution_, frame_taps_, frame_rows_);
    const std::span<const float> hidden = backend.read(encoder_.residual(), count);
    for (int row = 0; row < count; ++row) {
      const std::span<const float> channels = hidden.subspan(row * width, width);
      write_tap(channels, 1 + parity, row, hidden_rows_);
      if (parity == 1) write_tap(channels, 0, row + 1, hidden_rows_);
    }
  }
  convolve(second_convolution_, hidden_taps_, hidden_rows_);

  ops_ = window_.batch();
  for (int& position : ops_.positions) position = layout.position(position);
  backend.begin_step(ops_);
  backend.add_positions(positions_, encoder_.residual());
  ops_.positions = window_.batch().positions;
  ops_.horizons.assign(count, kWindowRows - 1);
  ops_.blocks.clear();
  layout.add_table(0, ops_);
  backend.begin_step(ops_);
}

std::span<const float> AudioEncoder::finish() {
  encoder_.normalise(final_norm_, window_.rows());
  return encoder_.backend().read(encoder_.residual(), window_.rows());
}

}  // namespace tokenmill
