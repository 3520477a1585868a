#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

namespace tokenmill {

inline constexpr int kHistoryEntries = 1000;

/// What was typed in earlier chats, as one JSON string a line in a file that only its owner can
/// read. Several chats may add to it at once. After a fault it warns once and does nothing more.
class HistoryFile {
 public:
  /// In the user's state folder. Empty if the environment names none.
  static std::filesystem::path default_path();

  /// An empty path keeps nothing.
  explicit HistoryFile(std::filesystem::path path) : path_(std::move(path)) {}

  /// The last kHistoryEntries, oldest first. Damaged lines are skipped.
  std::vector<std::string> load();

  /// Leaves out an entry that starts with a space, as shells do, or is over 16 KiB.
  void add(const std::string& entry);

 private:
  void give_up(const char* cause);

  std::filesystem::path path_;
};

}  // namespace tokenmill
