#include "cli/chat/dialogue.h"

#include <algorithm>

namespace tokenmill {

void check_images(Service& service, const std::vector<ImageInput>& images) {
  try {
    service.count_tokens({.chat = ChatInput::of({{"user", "", images}})}, Call({}, {}));
  } catch (const ApiError& error) {
    fail<UsageError>("{}", error.what());
  }
}

CompletionRequest Dialogue::request(const Runtime& runtime, const Question& question) const {
  if (runtime.chat_template() == nullptr) return {.prompts = {question.text}};
  std::vector<ChatInput::Message> messages;
  if (system) messages.push_back({"system", *system});
  for (const Turn& turn : turns) {
    messages.push_back({"user", turn.question.text, turn.question.images});
    messages.push_back({"assistant", turn.answer});
  }
  messages.push_back({"user", question.text, question.images});
  return {.chat = ChatInput::of(messages)};
}

size_t Dialogue::make_room(Service& service, const Question& question,
                           std::optional<int> max_tokens) {
  constexpr int kUsualAnswerTokens = 1024;
  const std::shared_ptr<ModelVersion> model = service.models.find({});
  const int context = model->runtime().engine().max_model_len();
  const int room = context - max_tokens.value_or(std::min(context / 4, kUsualAnswerTokens));
  const auto length = [&](const Dialogue& chat) {
    return std::ssize(
        service.tokenize(*model, chat.request(model->runtime(), question), Call({}, {})));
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
