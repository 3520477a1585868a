#pragma once

#include "service/adapter_options.h"
#include "settings/flags.h"

namespace tokenmill {

/// --lora-modules and --lora-memory-bytes.
void add_adapter_flags(Flags& flags, AdapterOptions& options);

}  // namespace tokenmill
