#pragma once

#include <string>

#include "cli/chat/signals.h"
#include "service/service.h"

namespace tokenmill {

struct PrintedAnswer {
  std::string text;
  std::string summary;  ///< Its counts and speeds, and why it ended if that was early.
};

/// Streams the answer to standard output. A chat passes its `signals`, and SIGINT then stops the
/// answer, and reasoning is an aside that `text` leaves out. In a chat or on a terminal, control
/// characters are shown and not sent.
PrintedAnswer print_answer(Service& service, CompletionRequest request,
                           TerminalSignals* signals = nullptr);

}  // namespace tokenmill
