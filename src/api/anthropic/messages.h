#pragma once

#include "api/common/transcript.h"

namespace tokenmill::anthropic {

/// Reads the request's `system` and `messages`. Throws a 400.
Transcript read_transcript(Fields& fields, bool takes_images);

}  // namespace tokenmill::anthropic
