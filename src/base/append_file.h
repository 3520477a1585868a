#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace tokenmill {

/// A file that is created if need be and written at its end. Failures name it.
class AppendFile {
 public:
  /// Who may read the file if it is created: those whom the umask allows, or its owner alone.
  enum class Readers : uint8_t { usual, owner };

  explicit AppendFile(std::filesystem::path path, Readers readers = Readers::usual);
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;
  ~AppendFile();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const;
  std::string read(uint64_t offset, size_t size) const;

  void append(std::string_view bytes) const;
  void truncate(uint64_t size) const;
  void sync() const;

  /// Leaves access to the owner alone, if this process and the file system can.
  void make_private() const;

  /// Takes an exclusive lock, held until destruction, on the file that has this name by then: the
  /// last holder may remove or replace it. If another has the lock, `before_waiting` is called,
  /// and may throw. Where the file system has no locks, everybody gets one.
  void lock(const std::function<void()>& before_waiting = [] {});

 private:
  void open_path();
  void check(bool succeeded, std::string_view action = "write") const;

  std::filesystem::path path_;
  Readers readers_;
  int descriptor_ = -1;
};

}  // namespace tokenmill
