#pragma once

#include <optional>
#include <string>
#include <vector>

#include "service/service.h"

namespace tokenmill {

struct Question {
  std::string text;
  std::vector<ImageInput> images;
};

/// Throws a UsageError, which says why, unless the model takes these.
void check_images(Service& service, const std::vector<ImageInput>& images);

struct Dialogue {
  struct Turn {
    Question question;
    std::string answer;
  };

  /// Asks a next question. A model without a chat template gets the question alone.
  CompletionRequest request(const Runtime& runtime, const Question& question) const;

  /// Drops the oldest turns if they leave an answer to `question` too little of the context, and
  /// returns how many. It drops none for a question that would not fit by itself.
  size_t make_room(Service& service, const Question& question, std::optional<int> max_tokens);

  std::optional<std::string> system;
  std::vector<Turn> turns;
};

}  // namespace tokenmill
