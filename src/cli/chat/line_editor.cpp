#include "cli/chat/line_editor.h"

#include <fmt/core.h>
#include <histedit.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "cli/chat/history_file.h"
#include "cli/chat/keyboard.h"
#include "text/utf8.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxPastedCharacters = 1 << 20;

// libedit's own functions can be called only through keys.
constexpr const wchar_t* kAcceptKeys = L"\x18\r";
constexpr const wchar_t* kRowUpKeys = L"\x18\x10";
constexpr const wchar_t* kRowDownKeys = L"\x18\x0e";

std::wstring widened(std::string_view text) {
  std::wstring wide;
  while (!text.empty()) {
    const Utf8Char next = first_char(text);
    wide += static_cast<wchar_t>(next.code);
    text.remove_prefix(next.size);
  }
  return wide;
}

std::string narrowed(std::wstring_view wide) {
  std::string text;
  for (const wchar_t code : wide) append_utf8(text, code);
  return text;
}

}  // namespace

/// Makes this thread's characters UTF-8, as the model's are, whatever the environment says.
class Utf8Locale {
 public:
  Utf8Locale() : locale_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)) {
    if (locale_ == nullptr) locale_ = newlocale(LC_CTYPE_MASK, "", nullptr);
    previous_ = uselocale(locale_);
  }
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    uselocale(previous_);
    if (locale_ != nullptr) freelocale(locale_);
  }

 private:
  locale_t locale_;
  locale_t previous_;
};

// libedit's own signal handling is left off: it sends each signal on to the whole process group.
class LineEditor::Libedit {
 public:
  Libedit(TerminalSignals& signals, std::vector<std::string> completions)
      : signals_(signals), keyboard_(signals), completions_(std::move(completions)) {
    if (!editor_ || !history_) fail("cannot start the line editor");
    HistEventW event;
    history_w(history_.get(), &event, H_SETSIZE, kHistoryEntries);
    history_w(history_.get(), &event, H_SETUNIQUE, 1);
    el_wset(el(), EL_CLIENTDATA, this);
    el_wset(el(), EL_EDITOR, L"emacs");
    el_wset(el(), EL_HIST, history_w, history_.get());
    el_set(el(), EL_PROMPT, +[](EditLine* editor) { return owner(editor).prompt_.data(); });
    el_wset(
        el(), EL_GETCFN,
        +[](EditLine* editor, wchar_t* key) { return owner(editor).next_key(*key); });
    if (!editing_) return;
    bind_keys();
    el_wset(el(), EL_SETTY, L"-d", L"-icrnl", L"-inlcr", nullptr);
    // The modes between reads: keys neither break into an answer nor meet line mode's limits.
    el_wset(el(), EL_SETTY, L"-x", L"-icrnl", L"-icanon", L"-echo", nullptr);
    take_terminal();
    keyboard_.take_typed_ahead();
  }
  Libedit(const Libedit&) = delete;
  Libedit& operator=(const Libedit&) = delete;
  ~Libedit() { mark_pastes(false); }

  EditedLine read(std::string prompt) {
    prompt_ = std::move(prompt);
    interrupted_ = false;
    recalled_ = 0;
    // A new prompt sees to both of these.
    signals_.take(SIGWINCH);
    if (signals_.take(SIGCONT)) mark_pastes(true);
    if (!editing_) std::fputs(prompt_.c_str(), screen_);
    int count = 0;
    const wchar_t* line = el_wgets(el(), &count);
    if (line == nullptr) std::fputc('\n', screen_);
    std::fflush(screen_);
    using enum EditedLine::Ending;
    if (line == nullptr) return {interrupted_ ? interrupted : end_of_input};
    std::wstring_view text(line, count);
    if (text.ends_with(L'\n')) text.remove_suffix(1);
    return {interrupted_ ? interrupted : entered, narrowed(text)};
  }

  void remember(const std::string& text) {
    HistEventW event;
    history_w(history_.get(), &event, H_ENTER, widened(text).c_str());
  }

 private:
  using Outcome = unsigned char;

  static Libedit& owner(EditLine* editor) {
    void* data = nullptr;
    el_wget(editor, EL_CLIENTDATA, &data);
    return *static_cast<Libedit*>(data);
  }

  EditLine* el() const { return editor_.get(); }

  void bind(const wchar_t* name, std::initializer_list<const wchar_t*> sequences) {
    for (const wchar_t* keys : sequences) el_wset(el(), EL_BIND, keys, name, nullptr);
  }

  template <Outcome (Libedit::*kAction)()>
  void bind(const wchar_t* name, std::initializer_list<const wchar_t*> sequences) {
    el_wset(
        el(), EL_ADDFN, name, name,
        +[](EditLine* editor, wint_t) { return (owner(editor).*kAction)(); });
    bind(name, sequences);
  }

  void bind_keys() {
    bind(L"ed-newline", {kAcceptKeys});
    bind(L"ed-prev-line", {kRowUpKeys});
    bind(L"ed-next-line", {kRowDownKeys});
    bind(L"ed-redisplay", {L"\x1c"});
    bind(L"em-inc-search-prev", {L"^R"});
    bind(L"ed-delete-prev-word", {L"^W"});
    bind(L"ed-delete-next-char", {L"\\e[3~"});
    bind(L"ed-move-to-beg", {L"\\e[1~", L"\\e[7~"});
    bind(L"ed-move-to-end", {L"\\e[4~", L"\\e[8~"});
    bind(L"ed-prev-word", {L"\\e[1;5D", L"\\e[1;3D"});
    bind(L"em-next-word", {L"\\e[1;5C", L"\\e[1;3C"});
    bind<&Libedit::go_up>(L"up", {L"^P", L"\\e[A", L"\\eOA"});
    bind<&Libedit::go_down>(L"down", {L"^N", L"\\e[B", L"\\eOB"});
    // Alt-Enter, and Shift-Enter where a terminal tells it from Enter.
    bind<&Libedit::break_line>(L"break-line", {L"\\e\r", L"\\e\n", L"\\e[13;2u", L"\\e[27;2;13~"});
    bind<&Libedit::paste>(L"paste", {L"\\e[200~"});
    bind<&Libedit::complete>(L"complete", {L"^I"});
    bind<&Libedit::interrupt>(L"interrupt", {L"^C", L"\\e^C"});
  }

  /// Sets the terminal's modes anew, since a shell puts its own back while the program is stopped.
  void take_terminal() {
    el_wset(el(), EL_PREP_TERM, 0);
    el_wset(el(), EL_PREP_TERM, 1);
    mark_pastes(true);
  }

  void mark_pastes(bool on) {
    const char* terminal = std::getenv("TERM");
    if (!editing_ || terminal == nullptr || std::string_view(terminal) == "dumb") return;
    std::fputs(on ? "\x1b[?2004h" : "\x1b[?2004l", screen_);
    std::fflush(screen_);
  }

  /// 1 for a key, 0 at the end of the input, and -1 to abandon the line.
  int next_key(wchar_t& key) {
    while (const std::optional<char32_t> code = keyboard_.next()) {
      const bool redraw = *code == Keyboard::kResumed || *code == Keyboard::kResized;
      if (!editing_ && redraw) continue;
      if (!editing_ && *code == Keyboard::kInterrupt) {
        interrupted_ = true;
        return -1;
      }
      if (*code == Keyboard::kResumed) {
        take_terminal();
        el_wset(el(), EL_REFRESH);
        continue;
      }
      if (redraw) el_resize(el());
      key = static_cast<wchar_t>(*code);
      return 1;
    }
    return 0;
  }

  std::wstring_view before_cursor() const {
    const LineInfoW* line = el_wline(el());
    return {line->buffer, line->cursor};
  }

  std::wstring_view after_cursor() const {
    const LineInfoW* line = el_wline(el());
    return {line->cursor, line->lastchar};
  }

  Outcome insert(const std::wstring& text) {
    el_winsertstr(el(), text.c_str());
    return CC_REFRESH;
  }

  Outcome press(const wchar_t* keys) {
    el_wpush(el(), keys);
    return CC_NORM;
  }

  Outcome break_line() { return insert(L"\n"); }

  Outcome interrupt() {
    interrupted_ = true;
    return press(kAcceptKeys);
  }

  Outcome go_up() {
    return before_cursor().find(L'\n') != std::wstring_view::npos ? press(kRowUpKeys) : recall(1);
  }

  Outcome go_down() {
    return after_cursor().find(L'\n') != std::wstring_view::npos ? press(kRowDownKeys) : recall(-1);
  }

  /// Not libedit's own, which keeps only 1,024 characters of the line that was being written.
  Outcome recall(int step) {
    const int wanted = recalled_ + step;
    if (wanted < 0) return CC_ERROR;
    HistEventW event{};
    for (int i = 0; i < wanted; ++i) {
      if (history_w(history_.get(), &event, i == 0 ? H_FIRST : H_NEXT) < 0) return CC_ERROR;
    }
    el_cursor(el(), static_cast<int>(after_cursor().size()));
    if (recalled_ == 0) draft_ = before_cursor();
    recalled_ = wanted;
    el_deletestr(el(), static_cast<int>(before_cursor().size()));
    return insert(wanted == 0 ? draft_ : event.str);
  }

  Outcome complete() {
    const std::string start = narrowed(before_cursor());
    std::vector<std::string_view> matches;
    for (const std::string& word : completions_) {
      if (!start.empty() && word.starts_with(start)) matches.emplace_back(word);
    }
    if (matches.empty()) return insert(L"\t");
    std::string_view common = matches.front();
    for (const std::string_view match : matches) {
      common = {common.begin(), std::ranges::mismatch(common, match).in1};
    }
    return common == start ? CC_ERROR : insert(widened(common.substr(start.size())));
  }

  /// Takes all up to the terminal's closing mark as text, so that no line of it is sent by itself.
  Outcome paste() {
    constexpr std::wstring_view kClosingMark = L"\x1b[201~";
    std::wstring pasted;
    bool too_long = false;
    while (!pasted.ends_with(kClosingMark)) {
      const std::optional<char32_t> code = keyboard_.next();
      if (!code) return CC_EOF;
      if (*code == Keyboard::kInterrupt) return interrupt();
      if (pasted.size() == kMaxPastedCharacters + kClosingMark.size()) {
        too_long = true;
        pasted.erase(0, kMaxPastedCharacters);
      }
      pasted += static_cast<wchar_t>(*code);
    }
    if (too_long) {
      fmt::print(screen_, "\nA paste may have at most {} characters.\n", kMaxPastedCharacters);
      el_wset(el(), EL_REFRESH);
      return CC_NORM;
    }
    pasted.resize(pasted.size() - kClosingMark.size());
    std::wstring text;
    for (size_t i = 0; i < pasted.size(); ++i) {
      const wchar_t code = pasted[i] == L'\r' && pasted[i + 1] != L'\n' ? L'\n' : pasted[i];
      if (code >= L' ' || code == L'\n' || code == L'\t') text += code;
    }
    return insert(text);
  }

  const Utf8Locale locale_;
  TerminalSignals& signals_;
  Keyboard keyboard_;
  const std::vector<std::string> completions_;
  FILE* const screen_ = isatty(STDERR_FILENO) == 0 && isatty(STDOUT_FILENO) != 0 ? stdout : stderr;
  const bool editing_ = isatty(fileno(screen_)) != 0;
  const std::unique_ptr<HistoryW, decltype(&history_wend)> history_{history_winit(), history_wend};
  const std::unique_ptr<EditLine, decltype(&el_end)> editor_{
      el_init("tokenmill", stdin, screen_, stderr), el_end};
  std::string prompt_;
  std::wstring draft_;  ///< The line that was being written before an entry was recalled.
  int recalled_ = 0;    ///< How many entries back the line comes from.
  bool interrupted_ = false;
};

LineEditor::LineEditor(TerminalSignals& signals, std::vector<std::string> completions)
    : libedit_(std::make_unique<Libedit>(signals, std::move(completions))) {}

LineEditor::~LineEditor() = default;

EditedLine LineEditor::read(std::string prompt) {
  return libedit_->read(std::move(prompt));
}

void LineEditor::remember(const std::string& text) {
  libedit_->remember(text);
}

}  // namespace tokenmill
