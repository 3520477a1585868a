#include "tools/bench/server_drafts.h"

#include <array>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "settings/names.h"

namespace tokenmill {
namespace {

constexpr std::array<std::pair<std::string_view, uint64_t DraftCounts::*>, 3> kDraftSeries = {{
    {"tokenmill:decode_steps_total{", &DraftCounts::steps},
    {"vllm:spec_decode_num_draft_tokens_total{", &DraftCounts::draft_tokens},
    {"vllm:spec_decode_num_accepted_tokens_total{", &DraftCounts::accepted_tokens},
}};

}  // namespace

std::optional<DraftCounts> read_server_drafts(LoadClient& client, const std::string& metrics_url) {
  const auto [status, page, error] = client.get(metrics_url);
  if (status != 200 || !error.empty()) return std::nullopt;
  if (page.find(kDraftSeries[0].first) == std::string::npos) return std::nullopt;
  DraftCounts counts;
  for (const std::string& line : split_list(page, '\n')) {
    for (const auto& [start, count] : kDraftSeries) {
      if (!line.starts_with(start)) continue;
      const double value = std::strtod(&line[line.rfind(' ') + 1], nullptr);
      if (value >= 0 && value < 0x1p63) counts.*count += static_cast<uint64_t>(value);
    }
  }
  return counts;
}

std::optional<DraftCounts> drafts_between(const std::optional<DraftCounts>& before,
                                          const std::optional<DraftCounts>& after) {
  if (!before || !after || after->draft_tokens == before->draft_tokens) return std::nullopt;
  DraftCounts gained;
  for (const auto& [start, count] : kDraftSeries) {
    if ((*after).*count < (*before).*count) return std::nullopt;
    gained.*count = (*after).*count - (*before).*count;
  }
  return gained;
}

}  // namespace tokenmill
