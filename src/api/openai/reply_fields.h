#pragma once

#include "api/openai/protocol.h"

namespace tokenmill {

inline constexpr size_t kMaxTools = 512;

/// Reads the fields that constrain the output or offer tools into `params.reply`. Throws a 400.
void read_reply_fields(Fields& fields, bool chat, CompletionParams& params);

}  // namespace tokenmill
