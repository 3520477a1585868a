#include "cli/chat/terminal_chat.h"

#include <algorithm>
#include <cstdio>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "cli/chat/dialogue.h"
#include "cli/chat/history_file.h"
#include "cli/chat/image_file.h"
#include "cli/chat/line_editor.h"
#include "cli/chat/notes.h"
#include "cli/chat/printed_answer.h"
#include "settings/names.h"

namespace tokenmill {
namespace {

constexpr std::string_view kBlockQuotes = R"(""")";

constexpr const char* kChatKeysHelp = R"(
Alt-Enter, or \ before Enter, starts a new line; """ opens and closes a block of lines.
Up and Ctrl-R find earlier messages. Ctrl-C stops an answer or drops the line.
A message that starts with a space is no command, and is not saved in the history.)";

/// The first word, and the rest.
std::pair<std::string, std::string> split_first_word(std::string_view text) {
  const size_t end = std::min(text.find_first_of(" \t\n"), text.size());
  return {std::string(text.substr(0, end)), std::string(trimmed(text.substr(end)))};
}

/// Not so a path such as /etc/hosts, or a comment of C's.
bool is_slash_command(std::string_view word) {
  return word.starts_with('/') &&
         word.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string_view::npos;
}

class TerminalChat {
 public:
  TerminalChat(Service& service, const ChatSettings& settings, std::vector<ImageInput> images)
      : service_(service),
        runtime_(service.models.find({})->runtime()),
        settings_(settings),
        dialogue_{settings.system},
        attached_(std::move(images)),
        history_(settings.keep_history ? HistoryFile::default_path() : std::filesystem::path()),
        editor_(signals_, completions()) {
    for (const std::string& entry : history_.load()) editor_.remember(entry);
  }

  void run() {
    print_note(runtime_.chat_template() != nullptr
                   ? "Type a message. /help lists the commands, and Ctrl-D leaves."
                   : "This model has no chat template, so it continues each text by itself. /help "
                     "lists the commands, and Ctrl-D leaves.");
    while (!leaving_) {
      fmt::print(stderr, "\n");
      const std::string message = read_message();
      if (trimmed(message).empty()) continue;
      editor_.remember(message);
      history_.add(message);
      try {
        obey(message);
      } catch (const UsageError& error) {
        print_note(error.what());
      }
    }
  }

 private:
  struct SlashCommand {
    std::string_view name;
    std::string_view arguments;
    std::string_view help;  ///< Empty for another program's name of a command.
    void (TerminalChat::*run)(const std::string& rest);
  };

  static std::vector<SlashCommand> commands() {
    return {
        {"/image", "[FILE]", "add a picture to the next message, or drop those added",
         &TerminalChat::attach},
        {"/retry", "", "answer the last message again", &TerminalChat::retry},
        {"/undo", "", "forget the last message and its answer", &TerminalChat::undo},
        {"/clear", "", "forget them all", &TerminalChat::clear},
        {"/system", "[TEXT]", "set the system message, or remove it", &TerminalChat::set_system},
        {"/set", "NAME VALUE", "change a sampling flag: /set temperature 0.2", &TerminalChat::set},
        {"/help", "", "show this", &TerminalChat::help},
        {"/exit", "", "leave, as Ctrl-D does", &TerminalChat::leave},
        {"/?", "", "", &TerminalChat::help},
        {"/quit", "", "", &TerminalChat::leave},
        {"/bye", "", "", &TerminalChat::leave},
    };
  }

  static std::vector<std::string> command_names() {
    std::vector<std::string> names;
    for (const SlashCommand& command : commands()) names.emplace_back(command.name);
    return names;
  }

  static std::vector<std::string> setting_names() {
    ChatSettings unused;
    Flags flags;
    unused.declare_sampling(flags);
    std::vector<std::string> names;
    for (const Flag& flag : flags.all()) names.push_back(flag.name);
    return names;
  }

  static std::vector<std::string> completions() {
    std::vector<std::string> lines = command_names();
    for (const std::string& name : setting_names()) lines.push_back(fmt::format("/set {} ", name));
    return lines;
  }

  /// Joins continued lines. Empty if the message was dropped.
  std::string read_message() {
    std::string message;
    bool in_block = false;
    for (bool first = true;; first = false) {
      auto [ending, line] = editor_.read(first ? "> " : ". ");
      if (ending == EditedLine::Ending::interrupted) {
        if (first && line.empty()) print_note("Ctrl-D or /exit leaves.");
        return "";
      }
      if (ending == EditedLine::Ending::end_of_input) {
        leaving_ = first;
        break;
      }
      // A whole docstring, typed or pasted, opens no block.
      if (first && line.rfind(kBlockQuotes) == 0 && line.find('\n') == std::string::npos) {
        in_block = true;
        line.erase(0, kBlockQuotes.size());
        if (line.empty()) continue;
      }
      const std::string_view mark = in_block ? kBlockQuotes : "\\";
      const bool marked = line.ends_with(mark);
      message += line.substr(0, line.size() - (marked ? mark.size() : 0)) + "\n";
      if (marked == in_block) break;
    }
    message.erase(message.find_last_not_of('\n') + 1);
    return message;
  }

  void obey(const std::string& message) {
    const auto [word, rest] = split_first_word(message);
    if (!is_slash_command(word)) {
      if (ask(dialogue_, {message, attached_})) attached_.clear();
      return;
    }
    for (const SlashCommand& command : commands()) {
      if (command.name != word) continue;
      if (command.arguments.empty() && !rest.empty()) {
        fail<UsageError>("Nothing may follow {}. Start with a space to send it as text.", word);
      }
      return (this->*command.run)(rest);
    }
    fail<UsageError>("There is no command {}{}\nStart with a space to send it as text.", word,
                     suggestion(word, command_names()));
  }

  /// The dialogue becomes `earlier` and this turn, unless no answer comes: then false.
  bool ask(Dialogue earlier, const Question& question) {
    try {
      if (const size_t dropped =
              earlier.make_room(service_, question, settings_.overrides.max_tokens)) {
        print_note(fmt::format("The context is full: the oldest {} of {} turns are forgotten.",
                               dropped, dropped + earlier.turns.size()));
      }
      const PrintedAnswer answer = print_answer(
          service_, settings_.applied_to(earlier.request(runtime_, question)), &signals_);
      print_note(fmt::format("[{}]", answer.summary));
      if (answer.text.empty()) {
        print_note("No answer came. Up brings the message back.");
        return false;
      }
      earlier.turns.push_back({question, answer.text});
      dialogue_ = std::move(earlier);
      return true;
    } catch (const UsageError& error) {
      fail<UsageError>("{}\nThe message was not sent. Up brings it back.", error.what());
    }
  }

  void attach(const std::string& typed) {
    if (typed.empty()) {
      attached_.clear();
      return print_note("The next message has no picture. /image FILE adds one.");
    }
    const ImageInput image = read_image_file(typed_path(typed), service_.options.generation.media);
    check_images(service_, {image});
    attached_.push_back(image);
    print_note(fmt::format("The next message has {} picture{}.", attached_.size(),
                           attached_.size() == 1 ? "" : "s"));
  }

  void retry(const std::string& /*rest*/) {
    if (dialogue_.turns.empty()) fail<UsageError>("There is no message to answer again.");
    Dialogue earlier = dialogue_;
    const Question question = earlier.turns.back().question;
    earlier.turns.pop_back();
    ask(std::move(earlier), question);
  }

  void undo(const std::string& /*rest*/) {
    if (dialogue_.turns.empty()) fail<UsageError>("There is no message to forget.");
    dialogue_.turns.pop_back();
    print_note("The last message and its answer are forgotten.");
  }

  void clear(const std::string& /*rest*/) {
    dialogue_.turns.clear();
    attached_.clear();
    print_note("The chat starts again.");
  }

  void set_system(const std::string& text) {
    if (runtime_.chat_template() == nullptr) {
      fail<UsageError>("A system message needs a chat template, and this model has none.");
    }
    dialogue_.system = text.empty() ? std::nullopt : std::optional(text);
    print_note(text.empty() ? "The system message is removed." : "The system message is set.");
  }

  void set(const std::string& rest) {
    const auto [name, value] = split_first_word(rest);
    Flags flags;
    settings_.declare_sampling(flags);
    const Flag* flag = flags.find(canonical_name(name));
    if (flag == nullptr || value.empty()) {
      std::string names;
      for (const std::string& known : setting_names()) names += " " + known;
      fail<UsageError>("/set takes a name and a value. The names are:{}", names);
    }
    read_from(flag->name, [&] { flag->set(value); });
    print_note(fmt::format("{} is {}.", flag->name, value));
  }

  void help(const std::string& /*rest*/) {
    std::string text;
    for (const SlashCommand& command : commands()) {
      if (command.help.empty()) continue;
      text += fmt::format("{:<18}{}\n", fmt::format("{} {}", command.name, command.arguments),
                          command.help);
    }
    print_note(text + kChatKeysHelp);
  }

  void leave(const std::string& /*rest*/) { leaving_ = true; }

  Service& service_;
  const Runtime& runtime_;
  ChatSettings settings_;
  Dialogue dialogue_;
  std::vector<ImageInput> attached_;
  HistoryFile history_;
  TerminalSignals signals_;
  LineEditor editor_;
  bool leaving_ = false;
};

}  // namespace

void ChatSettings::declare_sampling(Flags& flags) {
  flags.add("seed", seed, "Makes the sampling repeatable");
  add_sampling_flags(flags, overrides);
}

CompletionRequest ChatSettings::applied_to(CompletionRequest request) const {
  request.settings = overrides;
  request.params.sampling.seed = seed;
  return request;
}

void chat_in_terminal(Service& service, const ChatSettings& settings,
                      std::vector<ImageInput> images) {
  TerminalChat(service, settings, std::move(images)).run();
}

}  // namespace tokenmill
