#include "text/bpe/spelling.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "text/utf8.h"

namespace tokenmill::bpe {
namespace {

/// Printable Latin-1 bytes stand for themselves; the other 68 take the codes from 256 up.
struct ByteAlphabet {
  std::array<char32_t, 256> codes{};
  std::array<int, 256 + 68> bytes{};  ///< -1 for a code outside the alphabet.

  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      codes[byte] = printable ? static_cast<char32_t>(byte) : spare++;
      bytes[codes[byte]] = byte;
    }
  }
};

constexpr ByteAlphabet kByteAlphabet;

/// A piece with a character outside the alphabet stands for itself.
std::string from_byte_level(std::string_view piece) {
  std::string bytes;
  for (std::string_view rest = piece; !rest.empty();) {
    const char32_t code = take_char(rest).code;
    if (code >= kByteAlphabet.bytes.size() || kByteAlphabet.bytes[code] < 0)
      return std::string(piece);
    bytes += static_cast<char>(kByteAlphabet.bytes[code]);
  }
  return bytes;
}

std::string from_word_piece(std::string_view piece, std::string_view continuation,
                            bool joins_punctuation) {
  if (piece.starts_with(continuation)) return std::string(piece.substr(continuation.size()));
  const auto starts_piece = [&](std::string_view start) { return piece.starts_with(start); };
  constexpr std::array kJoined = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
  const bool joins =
      piece.empty() || (joins_punctuation && std::ranges::any_of(kJoined, starts_piece));
  return std::string(joins ? "" : " ").append(piece);
}

}  // namespace

std::string Spelling::bytes_of(std::string_view piece) const {
  if (byte_level) return from_byte_level(piece);
  if (continuation) return from_word_piece(piece, *continuation, joins_punctuation);
  uint8_t byte = 0;
  if (byte_fallback && piece.size() == 6 && piece.starts_with("<0x") && piece.ends_with('>') &&
      std::from_chars(&piece[3], &piece[5], byte, 16).ptr == &piece[5]) {
    return {static_cast<char>(byte)};
  }
  std::string bytes;
  while (!piece.empty()) {
    const bool is_space = !space.empty() && piece.starts_with(space);
    bytes += is_space ? ' ' : piece[0];
    piece.remove_prefix(is_space ? space.size() : 1);
  }
  return bytes;
}

std::string to_byte_level(std::string_view bytes) {
  std::string spelled;
  for (const uint8_t byte : bytes) append_utf8(spelled, kByteAlphabet.codes[byte]);
  return spelled;
}

std::string byte_fallback_piece(uint8_t byte) {
  return fmt::format("<0x{:02X}>", byte);
}

}  // namespace tokenmill::bpe
