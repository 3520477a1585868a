#include "text/grammar/element_text.h"

#include <cstdint>
#include <functional>
#include <vector>

namespace tokenmill::grammar {
namespace {

// Neither is a byte of UTF-8.
constexpr char kElementQuote = '\xFF';
constexpr char kDigestMark = '\xFE';

}  // namespace

void ElementText::add(char byte) {
  const bool is_digit = byte >= '0' && byte <= '9';
  in_fraction_ = byte == '.' || (in_fraction_ && is_digit);
  if (in_fraction_ && (byte == '.' || byte == '0')) {
    held_back_ += byte;
    return;
  }
  if (in_fraction_) text_ += held_back_;
  held_back_.clear();
  if (byte > ' ') text_ += byte == '"' ? kElementQuote : byte;
}

std::string ElementText::digest(std::string_view text) {
  struct Level {
    bool is_object = false;
    uint64_t finished = 0;  ///< The hash of the entries before `entry`.
    std::string entry;
  };
  std::vector<Level> levels(1);
  bool in_string = false;
  for (const char byte : text) {
    in_string ^= byte == kElementQuote;
    if (in_string || std::string_view("{[,]}").find(byte) == std::string_view::npos) {
      levels.back().entry += byte;
    } else if (byte == '{' || byte == '[') {
      levels.push_back({byte == '{'});
    } else {
      Level& level = levels.back();
      // A sum has no order.
      if (!level.is_object) level.entry += kDigestMark + std::to_string(level.finished);
      level.finished += std::hash<std::string>()(level.entry);
      level.entry.clear();
      if (byte == ',') continue;
      const std::string whole = kDigestMark + std::to_string(level.finished) + byte;
      levels.pop_back();
      levels.back().entry += whole;
    }
  }
  return levels[0].entry;
}

}  // namespace tokenmill::grammar
