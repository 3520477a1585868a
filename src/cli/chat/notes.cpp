#include "cli/chat/notes.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "cli/chat/printable.h"

namespace tokenmill {

void print_aside(std::string_view text) {
  const char* terminal = std::getenv("TERM");
  const char* no_color = std::getenv("NO_COLOR");
  const bool dim = isatty(STDERR_FILENO) != 0 && terminal != nullptr &&
                   std::string_view(terminal) != "dumb" &&
                   (no_color == nullptr || *no_color == '\0');
  fmt::print(stderr, "{}{}{}", dim ? "\x1b[2m" : "", printable_text(text), dim ? "\x1b[0m" : "");
}

void print_note(std::string_view text) {
  print_aside(text);
  fmt::print(stderr, "\n");
}

}  // namespace tokenmill
