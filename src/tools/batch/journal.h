#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "base/append_file.h"
#include "base/clock.h"
#include "base/json_fwd.h"
#include "tools/batch/digest.h"
#include "tools/batch/reply.h"

namespace tokenmill::batch {

/// The replies of an unfinished job, each under the digest of its request, so that it outlives a
/// change to other lines. The first line is `tokenmill batch journal VERSION SETTINGS`. Each other
/// is `CHECKSUM REQUEST STATUS REPLY`, and counts only if it is whole.
class Journal {
 public:
  /// Creates the file if need be, for its owner alone. Fails if another process has it.
  explicit Journal(const std::filesystem::path& path);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  /// Removes a file that holds no answer, which is a reply with status 200.
  ~Journal();

  /// Reads what earlier runs left, unless `restart`. Fails, changing nothing, if they had other
  /// `settings` (a JSON object) or the file is something else. Call it once, before the rest.
  /// A restart discards nothing until it has an answer of its own.
  void begin(const Json& settings, bool restart);

  bool contains(const Digest& request) const {
    return places_.contains(request) || held_back_.contains(request);
  }
  Reply reply(const Digest& request) const;

  /// A failure that is not the request's fault lasts only for this run.
  void add(const Digest& request, const Reply& reply);

  /// Notes that the job's input has this request.
  void claim(const Digest& request);
  /// The answers of earlier runs whose requests the input has not had.
  uint64_t unclaimed() const { return unclaimed_; }

  /// Call once the claimed replies are in the output. The file goes unless it has other answers.
  void finish() { worthless_ = unclaimed_ == 0 && !new_header_; }

 private:
  struct Place {
    uint64_t offset;
    uint64_t size;
    bool unclaimed = false;
  };

  /// The end of the last whole record.
  uint64_t read_records(std::istream& lines, uint64_t offset);
  void append(const Digest& request, const Reply& reply);
  void require_settings(const std::string& header, const Json& settings) const;

  AppendFile file_;
  std::map<Digest, Place> places_;
  uint64_t unclaimed_ = 0;
  bool worthless_ = false;
  // While a restart has no answer, and the file is still the earlier run's.
  std::optional<std::string> new_header_;
  std::map<Digest, Reply> held_back_;
  Instant synced_ = steady_now();
};

}  // namespace tokenmill::batch
