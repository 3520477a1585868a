#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"

namespace tokenmill {

/// The file ends too early.
class TruncatedError : public Error {
 public:
  using Error::Error;
};

/// Fails if `contents` are what a failed download leaves: nothing, a web page or a Git LFS pointer.
void reject_placeholder(const std::filesystem::path& path, std::span<const std::byte> contents);

[[noreturn]] void fail_truncated(const std::filesystem::path& path, size_t has, size_t needs);

/// A name from a file, fit for a message: in quotes, short and printable.
std::string quoted_name(std::string_view name);

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace tokenmill
