#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace tokenmill::batch {

/// What a job puts in the place of an earlier answer.
enum class Replacement : uint8_t { answer, nothing, other_request };

/// Takes the answer's custom_id, as JSON, and its `id`.
using ReplacementOf = std::function<Replacement(const std::string& custom_id, std::string_view id)>;

/// Throws UsageError if replacing the file at `output` would lose anything: a line that is no
/// result, or an answer to a request that the job does not answer again.
void require_nothing_lost(const std::filesystem::path& output, const ReplacementOf& replacement_of);

}  // namespace tokenmill::batch
