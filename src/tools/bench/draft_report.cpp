#include "tools/bench/draft_report.h"

#include <fmt/core.h>

#include "base/json.h"

namespace tokenmill {

std::string describe_drafts(const DraftCounts& counts) {
  return fmt::format("{:.2f} tokens a step, {} of {} guesses accepted", counts.tokens_per_step(),
                     counts.accepted_tokens, counts.draft_tokens);
}

Json drafts_as_json(const DraftCounts& counts) {
  return {{"tokens_per_step", counts.tokens_per_step()},
          {"acceptance_rate", counts.acceptance()},
          {"draft_tokens", counts.draft_tokens},
          {"accepted_tokens", counts.accepted_tokens}};
}

}  // namespace tokenmill
