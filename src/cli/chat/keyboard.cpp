#include "cli/chat/keyboard.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string_view>
#include <utility>

#include "text/utf8.h"

namespace tokenmill {

void Keyboard::take_typed_ahead() {
  int waiting = 0;
  if (ioctl(STDIN_FILENO, FIONREAD, &waiting) != 0 || waiting == 0) return;
  read_more();
  std::replace(bytes_.begin(), bytes_.end(), '\0', '\x04');
}

std::optional<char32_t> Keyboard::next() {
  while (true) {
    if (signals_.take(SIGINT)) {
      used_ = bytes_.size();
      return kInterrupt;
    }
    if (used_ < bytes_.size()) {
      const Utf8Char key = first_char(std::string_view(bytes_).substr(used_));
      if (key.status != Utf8Status::incomplete) {
        used_ += key.size;
        return key.code;
      }
    }
    if (signals_.take(SIGCONT)) return kResumed;
    if (signals_.take(SIGWINCH)) return kResized;
    if (signals_.wait(STDIN_FILENO) && !read_more()) return std::nullopt;
  }
}

bool Keyboard::read_more() {
  bytes_.erase(0, std::exchange(used_, 0));
  std::array<char, 4096> chunk;
  const ssize_t count = read(STDIN_FILENO, chunk.data(), chunk.size());
  if (count > 0) bytes_.append(chunk.data(), count);
  return count > 0 || (count < 0 && (errno == EINTR || errno == EAGAIN));
}

}  // namespace tokenmill
