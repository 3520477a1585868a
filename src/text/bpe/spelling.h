#pragma once

#include <cstdint>
#include <optional>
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
  /// WordPiece's mark inside a word. If there is one, a space goes before each piece without it.
  std::optional<std::string> continuation;
  bool joins_punctuation = false;  ///< But not before a full stop, a comma and the like.

  /// The bytes that a vocabulary's `piece` stands for.
  std::string bytes_of(std::string_view piece) const;
};

inline Spelling word_piece_spelling(const std::string& continuation,
                                    bool joins_punctuation = true) {
  return {.strip_leading_space = true,
          .continuation = continuation,
          .joins_punctuation = joins_punctuation};
}

/// `bytes` in GPT-2's printable characters.
std::string to_byte_level(std::string_view bytes);

/// Such as <0x0A>.
std::string byte_fallback_piece(uint8_t byte);

}  // namespace tokenmill::bpe
