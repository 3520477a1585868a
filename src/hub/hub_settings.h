#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "hub/download_watcher.h"

namespace tokenmill {

/// The environment variables of Hugging Face's own client, with its defaults.
struct HubSettings {
  static HubSettings from_environment();

  std::string endpoint;  ///< No trailing slash.
  std::filesystem::path cache;
  std::string token;
  std::string ca_bundle;
  bool offline = false;
  bool show_progress = true;
  DownloadWatcher watcher;  ///< May be empty.
  std::chrono::seconds metadata_timeout{10};
  std::chrono::seconds download_timeout{10};  ///< The longest a transfer may stall.
};

}  // namespace tokenmill
