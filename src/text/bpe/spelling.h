#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// How vocabularies spell bytes.
namespace tokenmill::bpe {

/// SentencePiece's stand-in for a space.
inline constexpr std::string_view kMetaspace = "\u2581";

struct Spelling {
  bool byte_level = false;     ///< Each byte is a printable character, as in GPT-2.
  bool byte_fallback = false;  ///< <0x0A> is a byte.
  std::string space;           ///< What stands for a space, if anything does.
  bool strip_leading_space = false;

  /// The bytes that a vocabulary's `piece` stands for.
  std::string bytes_of(std::string_view piece) const;
};

/// `bytes` in GPT-2's printable characters.
std::string to_byte_level(std::string_view bytes);

/// Such as <0x0A>.
std::string byte_fallback_piece(uint8_t byte);

}  // namespace tokenmill::bpe
