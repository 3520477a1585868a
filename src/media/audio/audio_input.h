#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tokenmill {

/// The bytes of a recording: all of them in memory, or a pipe's as they come.
class AudioInput {
 public:
  /// `bytes` must outlive this.
  explicit AudioInput(std::string_view bytes) : bytes_(bytes) {}
  /// Waits for the pipe's first bytes, to see whether it can be decoded as it comes.
  explicit AudioInput(int descriptor);
  AudioInput(const AudioInput&) = delete;
  AudioInput& operator=(const AudioInput&) = delete;

  /// Empty for a stream, which cannot seek.
  std::optional<size_t> size() const;
  size_t position() const { return position_; }
  void seek(size_t position) { position_ = position; }

  /// Waits for at least one byte, and returns how many it gave: none at the end.
  size_t read(std::span<uint8_t> out);

  /// While FFmpeg reads the header. It looks 64 KiB into a WAV file for S/PDIF data, which on a
  /// microphone takes seconds, so until then such a stream seems to end with what has come.
  void set_opening(bool opening) { opening_ = opening; }

  /// Whether this is a WAV stream whose writer could not know its length.
  bool is_endless_wav() const { return endless_wav_; }

 private:
  /// The bytes at `offset`, which are fewer at the pipe's end. Read() still gives them.
  std::string_view peek(size_t offset, size_t count);
  size_t read_pipe(void* out, size_t room) const;
  void find_wav_samples();
  bool index_follows_samples();

  std::optional<int> pipe_;
  std::string peeked_;
  std::string_view bytes_;  ///< The whole input, or what was peeked.
  size_t position_ = 0;
  bool opening_ = false;
  bool has_wav_header_ = false;
  bool endless_wav_ = false;
};

}  // namespace tokenmill
