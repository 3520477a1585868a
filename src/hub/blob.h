#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "hub/hub_client.h"

namespace tokenmill {

/// Sees the first piece of a file as it arrives, and may fail to stop the download.
using StartCheck = std::function<void(std::string_view start)>;

/// A file as the hub describes it.
struct RemoteFile {
  std::string name;
  std::string url;
  std::string etag;  ///< The SHA-256 of a large file, or Git's SHA-1 of a small one.
  std::optional<uint64_t> size;
  StartCheck check_start;
};

/// Makes sure that `blob` holds the file. It appears only whole and verified; an interrupted
/// download continues from `blob`.incomplete. Processes take turns through the file `lock`.
void download_blob(HubClient& client, const RemoteFile& file, const std::filesystem::path& blob,
                   const std::filesystem::path& lock);

/// Whether `text` is `digits` lower-case hexadecimal digits.
bool is_hex(std::string_view text, size_t digits);

}  // namespace tokenmill
