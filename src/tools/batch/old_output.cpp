#include "tools/batch/old_output.h"

#include <fstream>

#include "base/error.h"
#include "base/json_member.h"

namespace tokenmill::batch {
namespace {

/// Null unless the next line is a result.
Json read_result(std::istream& lines) {
  std::string line;
  // A file of another kind may be one line of gigabytes.
  if (lines.peek() != '{' || !std::getline(lines, line)) return nullptr;
  try {
    Json result = parse_json(line, "The line");
    const bool is_result =
        result.contains("custom_id") && result.contains("response") && !result.contains("body");
    return is_result ? result : Json();
  } catch (const UsageError&) {
    return nullptr;
  }
}

}  // namespace

void require_nothing_lost(const std::filesystem::path& output,
                          const ReplacementOf& replacement_of) {
  if (!exists(output)) return;
  std::ifstream lines(output, std::ios::binary);
  struct Loss {
    uint64_t count = 0;
    std::string first;
  };
  Loss unanswered;
  Loss changed;
  while ((lines >> std::ws).peek() != EOF) {
    const Json result = read_result(lines);
    if (result.is_null()) {
      fail<UsageError>(
          "the output {} holds something other than results; are -i and -o swapped? If not, remove "
          "it or choose another output",
          output.string());
    }
    if (json_member(result.at("response"), "status_code") != Json(200)) continue;
    const std::string id = dump_json(result.at("custom_id"));
    const Replacement replacement = replacement_of(id, json_text(result, "id"));
    if (replacement == Replacement::answer) continue;
    Loss& loss = replacement == Replacement::nothing ? unanswered : changed;
    if (loss.count++ == 0) loss.first = id;
  }
  if (!lines.is_open() || lines.bad()) fail("cannot read {}", output.string());
  const auto refuse = [&](const Loss& loss, std::string_view kind) {
    if (loss.count == 0) return;
    fail<UsageError>(
        "{} holds answers {} ({}, the first to {:.80}); check the input, or remove that file, or "
        "choose another output",
        output.string(), kind, loss.count, loss.first);
  };
  refuse(unanswered, "that this job does not replace with answers");
  refuse(changed, "to other requests than the input has under the same custom_id");
}

}  // namespace tokenmill::batch
