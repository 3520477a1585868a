#pragma once

#include "engine/options.h"
#include "settings/flags.h"

namespace tokenmill {

/// Makes --device cuda leave --max-num-seqs and --max-num-batched-tokens to the GPU's memory,
/// unless they are given, in whatever order. All three flags must have been added.
void size_steps_by_device(Flags& flags, RuntimeOptions& options);

}  // namespace tokenmill
