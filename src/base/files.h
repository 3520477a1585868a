#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace tokenmill {

/// The whole file. Fails, naming the file, if it is unreadable or longer than `max_bytes`.
std::string read_file(const std::filesystem::path& path, size_t max_bytes);

/// A file that appears under its name only on commit(), whole.
class AtomicFile {
 public:
  /// If the file cannot be made, the message says "cannot `action`".
  explicit AtomicFile(std::filesystem::path path, mode_t mode = 0666,
                      std::string_view action = "create");
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  std::filesystem::path path_;
  std::string temporary_;
  int descriptor_ = -1;
};

/// A read-only mapping of a whole file.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  /// Drops a part's pages from this process's resident set. They stay readable.
  void release(std::span<const std::byte> part) const;

 private:
  std::filesystem::path path_;
  std::span<const std::byte> bytes_;
};

}  // namespace tokenmill
