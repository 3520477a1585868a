#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cli/chat/signals.h"

namespace tokenmill {

struct EditedLine {
  enum class Ending : uint8_t { entered, interrupted, end_of_input };

  Ending ending = Ending::entered;
  std::string text;  ///< It has line feeds inside if some were pasted, or typed with Alt-Enter.
};

/// Reads the terminal on standard input through libedit, in UTF-8. Between reads, what is typed
/// waits unseen for the next. If neither output is a terminal, lines are read without editing.
class LineEditor {
 public:
  /// Tab completes a line to one of `completions`. `signals` must outlive the editor.
  LineEditor(TerminalSignals& signals, std::vector<std::string> completions);
  ~LineEditor();

  EditedLine read(std::string prompt);

  /// Adds an entry to those that Up and Ctrl-R find.
  void remember(const std::string& text);

 private:
  class Libedit;

  std::unique_ptr<Libedit> libedit_;
};

}  // namespace tokenmill
