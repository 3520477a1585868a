#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

#include "base/thread_pool.h"

namespace tokenmill {

/// A hash of every byte of the files. It is noted in the file `memo`, if that can be written, so
/// that they are read again only when the file system says that one may have changed.
uint64_t fingerprint_files(std::span<const std::filesystem::path> files,
                           const std::optional<std::filesystem::path>& memo, ThreadPool& pool);

}  // namespace tokenmill
