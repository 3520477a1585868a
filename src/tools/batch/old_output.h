#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace tokenmill::batch {

/// Throws UsageError if replacing the file at `output` would lose anything: a line that is no
/// result, or an answer whose custom_id (as JSON) the job does not `answer` again.
void require_nothing_lost(const std::filesystem::path& output,
                          const std::function<bool(const std::string& custom_id)>& answer);

}  // namespace tokenmill::batch
