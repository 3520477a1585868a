#pragma once

#include <optional>
#include <string>

#include "cli/chat/signals.h"

namespace tokenmill {

/// The characters typed on standard input, with the terminal's signals as keys among them.
class Keyboard {
 public:
  static constexpr char32_t kInterrupt = 0x03;
  static constexpr char32_t kResumed = 0x1A;
  static constexpr char32_t kResized = 0x1C;

  explicit Keyboard(TerminalSignals& signals) : signals_(signals) {}

  /// Call when the terminal has just left line mode, which turns a waiting Ctrl-D into a NUL.
  void take_typed_ahead();

  /// Blocks. Empty at the end of the input.
  std::optional<char32_t> next();

 private:
  bool read_more();

  TerminalSignals& signals_;
  std::string bytes_;
  size_t used_ = 0;
};

}  // namespace tokenmill
