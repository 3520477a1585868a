#pragma once

#include <filesystem>
#include <span>

#include "base/token.h"
#include "model/config.h"

namespace tokenmill {

/// The spectrogram frames that the encoder takes, and the rows that it makes of them.
inline constexpr int kWindowFrames = 3000;
inline constexpr int kWindowRows = kWindowFrames / 2;

struct WhisperConfig {
  int mel_bins = 0;
  ModelConfig encoder;
  ModelConfig decoder;
};

/// From a model folder's config.json. Refuses what the engine would get wrong.
WhisperConfig read_whisper_config(const std::filesystem::path& folder);

/// One window's part in a step of the decoder.
struct DecoderRows {
  int slot = 0;  ///< Where its keys and values are.
  int first_position = 0;
  std::span<const TokenId> tokens;
  std::span<const int> logit_positions;  ///< Ascending.
};

}  // namespace tokenmill
