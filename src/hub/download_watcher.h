#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace tokenmill {

struct DownloadState {
  std::string file;
  std::string etag;  ///< Its checksum.
  uint64_t done = 0;
  uint64_t total = 0;  ///< 0 if the hub does not say.
};

/// Is told of each piece that arrives, in place of standard error. To stop the download it throws
/// what is no std::runtime_error, since those are passed over for files that a model can do
/// without.
using DownloadWatcher = std::function<void(const DownloadState& state)>;

}  // namespace tokenmill
