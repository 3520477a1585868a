#include "media/audio/audio_input.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxPeekedAudioBytes = size_t{1} << 30;
/// A WAV chunk and an MP4 box both start with four bytes of name and four of size.
constexpr size_t kChunkHeadBytes = 8;

uint32_t chunk_size(std::string_view bytes, bool big_endian) {
  uint32_t size = 0;
  for (int i = 0; i < 4; ++i)
    size = size << 8U | static_cast<uint8_t>(bytes[big_endian ? i : 3 - i]);
  return size;
}

}  // namespace

AudioInput::AudioInput(int descriptor) : pipe_(descriptor) {
  if (peek(8, 4) == "WAVE") {
    find_wav_samples();
  } else if (peek(4, 4) == "ftyp" && index_follows_samples()) {
    peek(0, kMaxPeekedAudioBytes + 1);
    pipe_.reset();
  }
}

std::optional<size_t> AudioInput::size() const {
  if (pipe_) return std::nullopt;
  return bytes_.size();
}

size_t AudioInput::read(std::span<uint8_t> out) {
  size_t count = 0;
  if (position_ < bytes_.size()) {
    count = bytes_.copy(reinterpret_cast<char*>(out.data()), out.size(), position_);
  } else if (pipe_ && !(opening_ && has_wav_header_)) {
    count = read_pipe(out.data(), out.size());
  }
  position_ += count;
  return count;
}

std::string_view AudioInput::peek(size_t offset, size_t count) {
  std::array<char, 65536> chunk;
  while (peeked_.size() < offset + count) {
    const size_t received = read_pipe(chunk.data(), chunk.size());
    if (received == 0) break;
    if (peeked_.size() + received > kMaxPeekedAudioBytes) {
      fail<UsageError>("over {} MiB came through the pipe before the index; name the file instead",
                       kMaxPeekedAudioBytes >> 20);
    }
    peeked_.append(chunk.data(), received);
  }
  bytes_ = peeked_;
  return bytes_.substr(std::min(offset, bytes_.size()), count);
}

size_t AudioInput::read_pipe(void* out, size_t room) const {
  while (true) {
    const ssize_t count = ::read(*pipe_, out, room);
    if (count >= 0) return static_cast<size_t>(count);
    if (errno != EAGAIN && errno != EINTR)
      fail("cannot read the recording: {}", std::strerror(errno));
    pollfd readable{.fd = *pipe_, .events = POLLIN};
    poll(&readable, 1, -1);
  }
}

void AudioInput::find_wav_samples() {
  /// What arecord, SoX and FFmpeg write for a length that they do not know is at least this.
  constexpr uint32_t kUnknownLength = 0x7FFF0000;
  for (size_t at = 12; true;) {
    const std::string_view head = peek(at, kChunkHeadBytes);
    if (head.size() < kChunkHeadBytes) return;
    const size_t size = chunk_size(head.substr(4), false);
    if (head.starts_with("data")) {
      has_wav_header_ = true;
      endless_wav_ = size >= kUnknownLength;
      return;
    }
    at += kChunkHeadBytes + size + size % 2;
  }
}

bool AudioInput::index_follows_samples() {
  for (size_t at = 0; true;) {
    const std::string_view head = peek(at, kChunkHeadBytes);
    if (head.ends_with("moov")) return false;
    if (head.size() < kChunkHeadBytes || head.ends_with("mdat")) return true;
    at += std::max<size_t>(kChunkHeadBytes, chunk_size(head, true));
  }
}

}  // namespace tokenmill
