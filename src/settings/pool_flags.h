#pragma once

#include "service/options.h"
#include "settings/flags.h"

namespace tokenmill {

/// --model-memory-bytes and --keep-alive, for `serve` without a MODEL.
void add_pool_flags(Flags& flags, PoolOptions& options);

}  // namespace tokenmill
