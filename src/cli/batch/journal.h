#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "base/append_file.h"
#include "base/json_fwd.h"
#include "cli/batch/digest.h"
#include "server/local_api.h"

namespace tokenmill::batch {

/// The replies of an unfinished job, each under the digest of its request, so that it outlives a
/// change to other lines. The first line is `tokenmill batch journal VERSION SETTINGS`. Each other
/// is `CHECKSUM REQUEST STATUS REPLY`, and counts only if it is whole.
class Journal {
 public:
  /// Creates the file if need be. Fails if another process has it.
  explicit Journal(const std::filesystem::path& path);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  /// Removes a file that holds no reply.
  ~Journal();

  /// Reads what earlier runs left, unless `restart`. Fails, changing nothing, if they had other
  /// `settings` (a JSON object) or the file is something else. Call it once, before the rest.
  void begin(const Json& settings, bool restart);

  bool contains(const Digest& request) const { return places_.contains(request); }
  ReplyPart reply(const Digest& request) const;

  /// A failure that is not the request's fault lasts only for this run.
  void add(const Digest& request, const ReplyPart& reply);

  /// Forgets the replies, so that the file goes too.
  void clear() { places_.clear(); }

 private:
  struct Place {
    uint64_t offset;
    uint64_t size;
  };

  /// The end of the last whole record.
  uint64_t read_records(std::istream& lines, uint64_t offset);
  void require_settings(const std::string& header, const Json& settings) const;

  std::optional<AppendFile> file_;
  std::map<Digest, Place> places_;
  bool begun_ = false;
  std::chrono::steady_clock::time_point synced_ = std::chrono::steady_clock::now();
};

}  // namespace tokenmill::batch
