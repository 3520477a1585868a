#pragma once

#include <span>
#include <string>

#include "tools/cascade/trials.h"

namespace tokenmill {

/// What a cascade would have done with the trials at each threshold, as a table or as JSON.
std::string format_cascade_sweep(std::span<const CascadeTrial> trials, int opening_tokens,
                                 bool json);

}  // namespace tokenmill
