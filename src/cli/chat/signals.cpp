#include "cli/chat/signals.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>

#include "base/error.h"

namespace tokenmill {
namespace {

std::atomic<uint64_t> noted_signals = 0;
// Never closed: a handler on another thread may be about to write to it.
std::atomic<int> signal_event = -1;

uint64_t signal_bit(int number) {
  return uint64_t{1} << number;
}

void note_signal(int number) {
  const int saved = errno;
  noted_signals |= signal_bit(number);
  eventfd_write(signal_event, 1);
  errno = saved;
}

}  // namespace

TerminalSignals::TerminalSignals() {
  if (signal_event < 0) signal_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (signal_event < 0) fail("cannot create an event descriptor");
  struct sigaction action{};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kNumbers.size(); ++i) sigaction(kNumbers[i], &action, &previous_[i]);
}

TerminalSignals::~TerminalSignals() {
  for (size_t i = 0; i < kNumbers.size(); ++i) sigaction(kNumbers[i], &previous_[i], nullptr);
}

bool TerminalSignals::take(int number) {
  return (noted_signals.fetch_and(~signal_bit(number)) & signal_bit(number)) != 0;
}

void TerminalSignals::wake() {
  eventfd_write(signal_event, 1);
}

bool TerminalSignals::wait(int descriptor) {
  std::array<pollfd, 2> watched = {{{signal_event, POLLIN}, {descriptor, POLLIN}}};
  if (poll(watched.data(), watched.size(), -1) < 0 && errno != EINTR) {
    fail("cannot wait for the terminal");
  }
  eventfd_t count = 0;
  return eventfd_read(signal_event, &count) != 0 && watched[1].revents != 0;
}

}  // namespace tokenmill
