// Recordings as 16 kHz mono samples. A decoder reads only the bytes that it is given, never a file
// or URL that they name, and prints nothing.
#pragma once

#include <atomic>
#include <cstddef>
#include <limits>
#include <memory>
#include <string_view>
#include <vector>

namespace tokenmill {

inline constexpr int kAudioSampleRate = 16000;

inline constexpr int kMaxAudioChannels = 8;
inline constexpr int kLowestAudioRate = 4000;
inline constexpr int kHighestAudioRate = 192000;
inline constexpr double kAnyAudioLength = std::numeric_limits<double>::infinity();

/// One thread at a time may use it. All here throw UsageError for input that is no recording or is
/// over a limit, and Error if FFmpeg's libraries are missing.
class AudioDecoder {
 public:
  virtual ~AudioDecoder() = default;

  /// Appends about `count` samples in [-1, 1], or fewer if that takes very many packets. False
  /// after the last. Like a player, it skips damaged packets, and stops where a file was cut off.
  virtual bool read(std::vector<float>& samples, size_t count) = 0;

  /// About how much memory it holds, beside its input.
  virtual size_t held_bytes() const = 0;
};

/// About how many seconds a recording has, by its packets' timestamps: headers lie about that or
/// lack it. Raw AAC has none, and counts as 0. It stops early once `cancelled` is set.
double measure_audio(std::string_view bytes, double max_seconds,
                     const std::atomic<bool>& cancelled);

/// `bytes` must outlive the decoder, which throws when it has read more than `max_seconds`.
std::unique_ptr<AudioDecoder> open_audio(std::string_view bytes, double max_seconds);

/// Reads a pipe as it is written, waiting for no more than the samples that are asked for.
std::unique_ptr<AudioDecoder> open_audio_stream(int descriptor);

}  // namespace tokenmill
