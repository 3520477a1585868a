#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace tokenmill {

/// A user's file, which appears only on commit(), whole. A file that it replaces passes on its
/// owner and permissions, and nobody else can read it before. Whether that file's contents may go
/// is for the caller to judge.
class OutputFile {
 public:
  /// Throws UsageError if `path` is no regular file, is read-only, or is where this process prints.
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Where any links lead, which stay links.
  const std::filesystem::path& path() const { return path_; }

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  void inherit_permissions() const;
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::string temporary_;
  int descriptor_ = -1;
};

}  // namespace tokenmill
