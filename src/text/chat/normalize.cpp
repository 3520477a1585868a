#include "text/chat/normalize.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <string>
#include <utility>

#include "text/chat/tools.h"

namespace tokenmill::jinja {
namespace {

using ChatMessages = std::vector<ChatMessage>;

Text paragraphs(const Text& first, const Text& second) {
  if (first.empty() || second.empty()) return first.empty() ? second : first;
  return first + Text::borrow("\n\n") + second;
}

ChatMessage added_message(std::string_view role, const Text& text = {}) {
  return {.role = Text::borrow(role), .text = text};
}

void prepend_paragraph(ChatMessage& message, const Text& text) {
  const bool is_empty = message.text.empty() && message.images.empty();
  message.prepend(text.empty() || is_empty ? text : text + Text::borrow("\n\n"));
}

void absorb(ChatMessage& first, ChatMessage second) {
  prepend_paragraph(second, first.text);
  first.set_text(second.text);
  first.images.insert(first.images.end(), second.images.begin(), second.images.end());
  if (second.reasoning)
    first.reasoning = paragraphs(first.reasoning.value_or(Text()), *second.reasoning);
  first.calls.insert(first.calls.end(), second.calls.begin(), second.calls.end());
}

/// Calls in neighbouring messages are one turn, since their results follow them all.
ChatMessages with_whole_replies(ChatMessages messages, const TemplateTraits& traits) {
  ChatMessages out;
  for (ChatMessage& message : messages) {
    const bool replies = message.is("assistant");
    if (replies && !traits.empty_assistant && message.text.empty() && message.calls.empty())
      continue;
    const bool goes_on = replies && !out.empty() && out.back().is("assistant");
    if (goes_on && (!traits.repeated_assistant || !out.back().calls.empty())) {
      absorb(out.back(), std::move(message));
    } else {
      out.push_back(std::move(message));
    }
  }
  return out;
}

Text nine_character_id(const Text& id) {
  constexpr size_t kLength = 9;
  constexpr std::string_view kDigits =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  if (id.size() == kLength && id.view().find_first_not_of(kDigits) == std::string::npos) return id;
  uint64_t hash = 0xCBF29CE484222325;  // FNV-1a, which is the same in every process.
  for (const char byte : id.view()) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  std::string digits;
  for (; digits.size() < kLength; hash /= kDigits.size()) digits += kDigits[hash % kDigits.size()];
  return Text::copy(digits);
}

/// Puts each result after its call, and both in the template's form.
class ToolTurns {
 public:
  explicit ToolTurns(const TemplateTraits& traits) : traits_(traits) {}

  ChatMessages run(ChatMessages messages) {
    for (auto at = messages.begin(); at != messages.end();) {
      const auto replies = [](const ChatMessage& message) { return message.is("assistant"); };
      const auto end = std::find_if(at + 1, messages.end(), replies);
      add_turn({at, end});
      at = end;
    }
    return std::move(out_);
  }

 private:
  struct Answer {
    size_t call;
    size_t message;
  };

  /// By id, and what is left by position.
  static std::vector<Answer> answers_in(std::span<const ChatMessage> turn) {
    const std::vector<ToolCall>& calls = turn[0].calls;
    std::multimap<std::string_view, size_t> open;
    for (size_t i = 0; i < calls.size(); ++i) open.emplace(calls[i].id.view(), i);
    std::vector<Answer> answers;
    std::vector<bool> answered(calls.size());
    std::vector<size_t> unmatched;
    for (size_t i = 1; i < turn.size(); ++i) {
      if (!turn[i].is("tool")) continue;
      const auto found = open.lower_bound(turn[i].call_id.view());
      if (found == open.end() || found->first != turn[i].call_id.view()) {
        unmatched.push_back(i);
        continue;
      }
      answers.push_back({found->second, i});
      answered[found->second] = true;
      open.erase(found);
    }
    for (size_t call = 0, next = 0; call < calls.size() && next < unmatched.size(); ++call) {
      if (!answered[call]) answers.push_back({call, unmatched[next++]});
    }
    return answers;
  }

  /// A message, and those up to the next reply.
  void add_turn(std::span<ChatMessage> turn) {
    std::vector<bool> added(turn.size());
    if (!turn[0].calls.empty()) {
      std::vector<Answer> answers = answers_in(turn);
      const bool keeps_order = traits_.results_in_any_order && traits_.parallel_calls;
      std::ranges::sort(answers, {}, keeps_order ? &Answer::message : &Answer::call);
      add_calls(turn, answers);
      added[0] = true;
      for (const Answer& answer : answers) added[answer.message] = true;
    }
    for (size_t i = 0; i < turn.size(); ++i) {
      if (added[i]) continue;
      if (turn[i].is("tool")) {
        add_result(std::move(turn[i]), nullptr);
      } else {
        add_moved_images();
        out_.push_back(std::move(turn[i]));
      }
    }
    add_moved_images();
  }

  void add_calls(std::span<ChatMessage> turn, std::span<const Answer> answers) {
    ChatMessage reply = std::move(turn[0]);
    std::vector<ToolCall> calls = std::exchange(reply.calls, {});
    const size_t first_number = calls_;
    for (ToolCall& call : calls) call.id = id_of(call, calls_++);
    if (!traits_.calls) {
      const Text gap = Text::borrow(reply.text.empty() ? "" : "\n");
      reply.set_text(reply.text + gap + calls_as_text(calls, traits_.syntax, first_number));
    } else if (!reply.text.empty() && !traits_.text_beside_calls) {
      out_.push_back(added_message("assistant", reply.text));
      reply.set_text({});
      reply.has_content = false;
    } else if (reply.reasoning && !traits_.reasoning_beside_text) {
      reply.reasoning = paragraphs(*reply.reasoning, reply.text);
      reply.set_text({});
    }

    const size_t at_once = traits_.parallel_calls ? calls.size() : 1;
    for (size_t first = 0; first < calls.size(); first += at_once) {
      if (traits_.calls) reply.calls.assign(&calls[first], &calls[first] + at_once);
      out_.push_back(std::exchange(reply, added_message("assistant")));
      reply.has_content = false;
      for (; !answers.empty() && answers[0].call < first + at_once; answers = answers.subspan(1)) {
        add_result(std::move(turn[answers[0].message]), &calls[answers[0].call]);
      }
    }
  }

  Text id_of(const ToolCall& call, size_t number) const {
    if (traits_.call_ids == TemplateTraits::CallIds::named) {
      return Text::borrow("functions.") + call.name + Text::copy(fmt::format(":{}", number));
    }
    const Text id = call.id.empty() ? Text::copy(fmt::format("call{:05}", number)) : call.id;
    return traits_.call_ids == TemplateTraits::CallIds::any ? id : nine_character_id(id);
  }

  void add_result(ChatMessage result, const ToolCall* call) {
    if (!(call != nullptr ? traits_.results : traits_.results_without_call)) {
      result.prepend(Text::borrow("<tool_response>\n"));
      out_.push_back(added_message("user", result.text + Text::borrow("\n</tool_response>")));
      out_.back().images = std::move(result.images);
      return;
    }
    if (!result.images.empty() && !traits_.images_in_results) {
      for (const ImagePlace& image : std::exchange(result.images, {})) {
        moved_images_.push_back({0, image.number});
      }
      result.parts.reset();
    }
    if (call != nullptr) {
      result.call_id = call->id;
    } else if (traits_.call_ids == TemplateTraits::CallIds::nine_characters) {
      result.call_id = nine_character_id(result.call_id);
    }
    if (!traits_.unnamed_results) result.name = call != nullptr ? call->name : Text();
    out_.push_back(std::move(result));
  }

  /// Where results cannot show images, the user does so after them.
  void add_moved_images() {
    if (moved_images_.empty()) return;
    out_.push_back(added_message("user"));
    out_.back().images = std::exchange(moved_images_, {});
  }

  const TemplateTraits& traits_;
  ChatMessages out_;
  std::vector<ImagePlace> moved_images_;
  size_t calls_ = 0;
};

bool is_from_user(const ChatMessage& message) {
  return message.is("user");
}

/// Only the leading instructions are joined: to move a later one up would change the whole prompt.
ChatMessages with_instructions_placed(ChatMessages messages, const TemplateTraits& traits) {
  const auto rest = std::ranges::find_if_not(messages, &ChatMessage::instructs);
  ChatMessages leading;
  for (ChatMessage& message : std::span(messages.begin(), rest)) {
    if (leading.empty() || (traits.several_systems && traits.system)) {
      leading.push_back(std::move(message));
    } else {
      absorb(leading[0], std::move(message));
    }
  }
  messages.erase(messages.begin(), rest);
  for (ChatMessage& message : messages) {
    if (message.instructs() && !traits.late_system) message.role = Text::borrow("user");
  }
  const bool lacks_user = std::ranges::none_of(messages, is_from_user) && !traits.no_user;
  const bool folds = !leading.empty() && !traits.system;
  if (lacks_user || (folds && (messages.empty() || !messages[0].is("user")))) {
    messages.insert(messages.begin(), added_message("user"));
  }
  if (folds) {
    prepend_paragraph(messages[0], leading[0].text);
  } else {
    messages.insert(messages.begin(), leading.begin(), leading.end());
  }
  return messages;
}

/// Joins neighbours, or puts an empty turn between them. Calls and results do not count as turns.
ChatMessages with_roles_in_turn(ChatMessages messages, const TemplateTraits& traits) {
  ChatMessages out;
  std::string_view last;
  for (ChatMessage& message : messages) {
    const bool repeats = !out.empty() && out.back().is(message.role.view());
    if (message.is("user")) {
      if (repeats && !traits.repeated_user) {
        absorb(out.back(), std::move(message));
        continue;
      }
      if (!repeats && last == "user" && !traits.user_after_result) {
        out.push_back(added_message("assistant", Text::borrow(traits.empty_assistant ? "" : " ")));
      }
      last = "user";
    } else if (message.is("assistant")) {
      const bool again = last == "assistant" && (repeats || !traits.user_after_result);
      if (last.empty() ? !traits.assistant_first : again && !traits.repeated_assistant) {
        out.push_back(added_message("user"));
        last = "user";
      }
      if (message.calls.empty()) last = "assistant";
    }
    out.push_back(std::move(message));
  }
  return out;
}

/// Does what the template itself does while the last message is the user's.
void fold_system_into_last_user(ChatMessages& messages) {
  const auto user = std::find_if(messages.rbegin(), messages.rend(), is_from_user);
  if (user == messages.rend() || user == messages.rbegin() || !messages[0].instructs()) return;
  prepend_paragraph(*user, messages[0].text);
  messages.erase(messages.begin());
}

}  // namespace

ChatMessages normalized(ChatMessages messages, std::span<const Value> tools,
                        const TemplateTraits& traits) {
  if (!tools.empty() && !traits.tools) {
    if (!messages[0].instructs()) messages.insert(messages.begin(), added_message("system"));
    messages[0].set_text(paragraphs(messages[0].text, tools_as_text(tools, traits.syntax)));
  }
  messages = ToolTurns(traits).run(with_whole_replies(std::move(messages), traits));
  messages = with_roles_in_turn(with_instructions_placed(std::move(messages), traits), traits);
  if (!traits.system_in_tool_loop) fold_system_into_last_user(messages);
  return messages;
}

}  // namespace tokenmill::jinja
