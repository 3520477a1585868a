#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

#include "base/files.h"

namespace tokenmill {

/// A user's file, which appears only on commit(), whole. A file that it replaces passes on its
/// owner and permissions, and nobody else can read it before. Whether that file's contents may go
/// is for the caller to judge.
class OutputFile {
 public:
  /// Throws UsageError if `path` is no regular file, is read-only, or is where this process prints.
  explicit OutputFile(const std::filesystem::path& path);

  /// Where any links lead, which stay links.
  const std::filesystem::path& path() const { return file_.path(); }

  void write(std::span<const std::byte> bytes) { file_.write(bytes); }
  void write(std::string_view text) { file_.write(text); }
  void commit();

 private:
  void inherit_permissions() const;

  AtomicFile file_;
};

}  // namespace tokenmill
