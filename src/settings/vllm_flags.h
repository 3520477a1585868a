#pragma once

#include "settings/flags.h"

namespace tokenmill {

/// Adds the flags of vLLM that have no counterpart here, so that its command lines and files work.
/// One that changes no answer is ignored with a notice; one that asks for other answers or for
/// protection is refused. A flag that the command declares itself, before or after, wins.
void add_vllm_flags(Flags& flags);

}  // namespace tokenmill
