#include "cli/chat/dialogue.h"

#include <algorithm>

#include "base/json.h"

namespace tokenmill {

std::vector<TokenId> Dialogue::prompt(const Runtime& runtime, const std::string& question) const {
  const Tokenizer& tokenizer = runtime.tokenizer();
  if (runtime.chat_template() == nullptr) return tokenizer.encode(question);
  Json chat = {{"messages", Json::array()}, {"add_generation_prompt", true}};
  const auto say = [&](const char* role, const std::string& content) {
    chat["messages"].push_back({{"role", role}, {"content", content}});
  };
  if (system) say("system", *system);
  for (const Turn& turn : turns) {
    say("user", turn.question);
    say("assistant", turn.answer);
  }
  say("user", question);
  return tokenizer.encode_prompt(runtime.chat_template()->render(chat));
}

size_t Dialogue::make_room(Runtime& runtime, const std::string& question,
                           std::optional<int> max_tokens) {
  constexpr int kUsualAnswerTokens = 1024;
  const int context = runtime.engine().max_model_len();
  const int room = context - max_tokens.value_or(std::min(context / 4, kUsualAnswerTokens));
  const auto length = [&](const Dialogue& chat) {
    return std::ssize(chat.prompt(runtime, question));
  };
  if (length(*this) <= room) return 0;
  const auto alone = length({system});
  if (alone + max_tokens.value_or(1) > context) return 0;

  // Each cut makes the model read what is left again, so one cut frees room for many turns.
  const size_t before = turns.size();
  while (!turns.empty() && length(*this) > (alone + room) / 2) turns.erase(turns.begin());
  return before - turns.size();
}

}  // namespace tokenmill
