#pragma once

#include "engine/options.h"
#include "settings/flags.h"

namespace tokenmill {

/// --[no-]speculation, and --speculative-config as vLLM spells it.
void add_speculation_flags(Flags& flags, RuntimeOptions& options);

}  // namespace tokenmill
