#pragma once

#include <string>

#include "base/json_fwd.h"
#include "engine/draft_counts.h"

namespace tokenmill {

/// Such as "1.62 tokens a step, 37 of 120 guesses accepted".
std::string describe_drafts(const DraftCounts& counts);

Json drafts_as_json(const DraftCounts& counts);

}  // namespace tokenmill
