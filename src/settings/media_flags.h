#pragma once

#include "service/options.h"
#include "settings/flags.h"

namespace tokenmill {

/// The limits on a request's images, and where they may be fetched from.
void add_media_flags(Flags& flags, MediaOptions& options);

}  // namespace tokenmill
