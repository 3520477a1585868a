#pragma once

#include "backend/options.h"
#include "settings/flags.h"

namespace tokenmill {

/// --device, and the flags that matter only on a GPU.
void add_device_flags(Flags& flags, BackendOptions& options);

}  // namespace tokenmill
