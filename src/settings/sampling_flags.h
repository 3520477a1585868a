#pragma once

#include "service/request.h"
#include "settings/flags.h"

namespace tokenmill {

/// A flag for each member, and vLLM's --override-generation-config, which the others override.
void add_sampling_flags(Flags& flags, SamplingOverrides& overrides);

}  // namespace tokenmill
