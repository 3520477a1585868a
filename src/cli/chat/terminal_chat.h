#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "service/service.h"
#include "settings/sampling_flags.h"

namespace tokenmill {

/// What shapes the answers of `run`. A chat can change it as it goes.
struct ChatSettings {
  /// Adds --seed and the sampling flags.
  void declare_sampling(Flags& flags);
  CompletionRequest applied_to(CompletionRequest request) const;

  std::optional<std::string> system;
  std::optional<uint64_t> seed;
  SamplingOverrides overrides;
  bool keep_history = true;
};

/// Chats on the terminal until the user leaves. `images` go with the first message.
void chat_in_terminal(Service& service, const ChatSettings& settings,
                      std::vector<ImageInput> images);

}  // namespace tokenmill
