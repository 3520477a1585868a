#include "tools/batch/old_output.h"

#include <fstream>

#include "base/error.h"
#include "base/json.h"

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
                          const std::function<bool(const std::string& custom_id)>& answer) {
  if (!exists(output)) return;
  std::ifstream lines(output, std::ios::binary);
  uint64_t lost = 0;
  std::string example;
  while ((lines >> std::ws).peek() != EOF) {
    const Json result = read_result(lines);
    if (result.is_null()) {
      fail<UsageError>(
          "the output {} holds something other than results; are -i and -o swapped? If not, remove "
          "it or choose another output",
          output.string());
    }
    const Json& response = result.at("response");
    if (!response.is_object() || response.value("status_code", Json()) != Json(200)) continue;
    const std::string id = dump_json(result.at("custom_id"));
    if (!answer(id) && lost++ == 0) example = id;
  }
  if (!lines.is_open() || lines.bad()) fail("cannot read {}", output.string());
  if (lost == 0) return;
  fail<UsageError>(
      "{} holds answers that this job does not replace with answers ({}, the first to {:.80}); "
      "check the input, or remove that file, or choose another output",
      output.string(), lost, example);
}

}  // namespace tokenmill::batch
