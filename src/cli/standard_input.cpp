#include "cli/standard_input.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "base/error.h"
#include "base/log.h"
#include "text/utf8.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxPipedBytes = 64 << 20;
constexpr int kSilentPipeMs = 2000;

std::string read_piped_text() {
  // It may be closed, or open only for writing, as nohup leaves it.
  const int flags = fcntl(STDIN_FILENO, F_GETFL);
  if (flags < 0 || (flags & O_ACCMODE) == O_WRONLY) return "";
  if (pollfd input{.fd = STDIN_FILENO, .events = POLLIN}; poll(&input, 1, kSilentPipeMs) == 0) {
    log_info("waiting for standard input; add </dev/null if there is none");
  }
  std::string text = read_standard_input(kMaxPipedBytes);
  if (text.find('\0') != std::string::npos || !is_valid_utf8(text)) {
    fail<UsageError>("standard input is not text in UTF-8");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

}  // namespace

// Not read_file("/dev/stdin"): that cannot be opened when a parent process passes a socket.
std::string read_standard_input(size_t max_bytes) {
  std::string text;
  std::array<char, 65536> chunk;
  while (std::feof(stdin) == 0) {
    text.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), stdin));
    if (std::ferror(stdin) != 0) fail("cannot read standard input");
    if (text.size() > max_bytes) {
      fail<UsageError>("standard input is larger than the limit of {} bytes", max_bytes);
    }
  }
  return text;
}

std::optional<std::string> with_piped_input(const std::optional<std::string>& prompt) {
  const bool typed = isatty(STDIN_FILENO) != 0;
  if (typed && !prompt) return std::nullopt;
  std::string text = prompt.value_or("");
  if (!is_valid_utf8(text)) fail<UsageError>("--prompt is not text in UTF-8");
  const std::string piped = typed ? "" : read_piped_text();
  if (!text.empty() && !piped.empty()) text += "\n\n";
  text += piped;
  if (text.empty()) fail<UsageError>("the prompt is empty");
  return text;
}

}  // namespace tokenmill
