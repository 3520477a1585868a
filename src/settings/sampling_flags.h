#pragma once

#include "service/options.h"
#include "settings/flags.h"

namespace tokenmill {

/// A flag for each member, and vLLM's --override-generation-config, which the others override.
void add_sampling_flags(Flags& flags, SamplingOverrides& overrides);

void add_template_kwargs_flag(Flags& flags, GenerationOptions& options);

}  // namespace tokenmill
