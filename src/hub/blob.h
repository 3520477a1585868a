#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "hub/hub_client.h"

namespace tokenmill {

/// Sees a file that holds the start of a download. Returns false for more of it, and fails to
/// refuse the file.
using StartCheck = std::function<bool(const std::filesystem::path& start)>;

/// A file as the hub describes it, and its place in the cache.
struct RemoteFile {
  std::string name;
  std::string url;
  std::string etag;  ///< The SHA-256 of a large file, or Git's SHA-1 of a small one.
  std::optional<uint64_t> size;
  std::filesystem::path blob;
  std::filesystem::path lock;  ///< Processes take turns through this file.
};

/// Makes sure that the blob holds the file. It appears only whole and verified; an interrupted
/// download continues from BLOB.incomplete.
void download_blob(HubClient& client, const RemoteFile& file);

/// Downloads only as much as `check` needs, for download_blob() to continue. Of a refused file
/// nothing is kept.
void check_blob_start(HubClient& client, const RemoteFile& file, const StartCheck& check);

/// Whether `text` is `digits` lower-case hexadecimal digits.
bool is_hex(std::string_view text, size_t digits);

}  // namespace tokenmill
