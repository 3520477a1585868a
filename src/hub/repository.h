#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "hub/blob.h"

namespace tokenmill {

/// Whether `name` is a relative path of plain components, which cannot leave the folder it is in.
bool is_safe_name(std::string_view name);

/// One revision of a model in the standard cache, which huggingface_hub shares:
///   models--OWNER--NAME/blobs/ETAG, snapshots/COMMIT/FILE (a link to a blob), refs/REVISION
///   (holding a commit) and .no_exist/COMMIT/FILE (the hub has no such file).
/// It answers from the cache alone until connect() is called.
class Repository {
 public:
  struct Listing {
    std::set<std::string> files;
    std::string failure;  ///< Why the hub, when asked, gave none.
  };

  Repository(const HubSettings& settings, std::string id, std::string revision);

  const std::string& id() const { return id_; }
  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }

  /// Learns which commit the revision names now, by asking about the file `probe`. With more than
  /// one attempt, rate limits are waited out.
  void connect(const std::string& probe, int attempts);

  std::set<std::string> cached_files() const;
  /// What the hub lists; the cached files if it will not.
  Listing list();

  /// Brings a file into the snapshot. False if there is none, or none cached when not connected.
  bool fetch(const std::string& name);
  /// After fetch() gave false: whether that was the hub's answer, now or earlier.
  bool lacks(const std::string& name) const;
  /// Shows `check` the file, or as much of its start as it needs. False as for fetch().
  bool check_start(const std::string& name, const StartCheck& check);

  /// Makes the revision name this commit for later offline use.
  void save_revision(bool replace) const;

 private:
  std::string file_url(const std::string& revision, const std::string& name) const;
  std::filesystem::path absence_mark(const std::string& name) const;
  bool is_cached(const std::string& name) const;
  std::optional<RemoteFile> find_remote(const std::string& name);
  HubResponse with_retries(const std::function<HubResponse()>& request) const;
  HubResponse describe(const std::string& url);
  void request_listing();
  [[noreturn]] void refuse(const HubResponse& response) const;

  HubClient client_;
  std::string id_;
  std::string revision_;
  std::filesystem::path folder_;
  std::string commit_;  ///< Empty while unknown.
  int attempts_ = 0;    ///< For each question to the hub; 0 until connected.
  std::optional<Listing> listing_;
  std::string listing_failure_;
  bool listing_answered_ = false;  ///< If only with a denial.
};

}  // namespace tokenmill
