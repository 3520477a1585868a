#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/draft_counts.h"
#include "tools/bench/options.h"
#include "tools/bench/reply.h"

namespace tokenmill {

struct LoadRun {
  std::string model;
  uint64_t seed = 0;
  double seconds = 0;
  std::vector<RequestResult> results;
  std::optional<DraftCounts> drafts;  ///< If the server says that it speculated.
};

/// Text or JSON, as `options` say. Failed requests add nothing to throughput or latency.
std::string format_load_report(const LoadOptions& options, const LoadRun& run);

}  // namespace tokenmill
