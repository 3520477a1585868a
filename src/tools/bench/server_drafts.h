#pragma once

#include <optional>
#include <string>

#include "engine/draft_counts.h"
#include "tools/bench/client.h"

namespace tokenmill {

/// The totals that a tokenmill server reports at `metrics_url`, over all its models and clients.
/// Empty if the page cannot be read or is another server's.
std::optional<DraftCounts> read_server_drafts(LoadClient& client, const std::string& metrics_url);

/// What was counted between two readings. Empty if nothing was drafted, or the server restarted.
std::optional<DraftCounts> drafts_between(const std::optional<DraftCounts>& before,
                                          const std::optional<DraftCounts>& after);

}  // namespace tokenmill
