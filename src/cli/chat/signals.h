#pragma once

#include <array>
#include <csignal>

namespace tokenmill {

/// While it lives, SIGINT, SIGCONT and SIGWINCH are noted for one thread to wait on, whichever
/// thread they reach. There may be one at a time.
class TerminalSignals {
 public:
  TerminalSignals();
  TerminalSignals(const TerminalSignals&) = delete;
  TerminalSignals& operator=(const TerminalSignals&) = delete;
  ~TerminalSignals();

  /// Whether the signal came since this was last asked.
  bool take(int number);

  /// Ends a wait(), or else the next one. Any thread may call it.
  void wake();

  /// Blocks until a signal, a wake() or input on `descriptor`. True only for the input.
  bool wait(int descriptor = -1);

 private:
  static constexpr std::array kNumbers = {SIGINT, SIGCONT, SIGWINCH};

  std::array<struct sigaction, kNumbers.size()> previous_{};
};

}  // namespace tokenmill
