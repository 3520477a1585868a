#pragma once

#include "http/options.h"
#include "settings/flags.h"

namespace tokenmill {

/// vLLM's --ssl- flags.
void add_tls_flags(Flags& flags, TlsOptions& options);

}  // namespace tokenmill
