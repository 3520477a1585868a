#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <span>

#include "base/descriptor.h"
#include "engine/disk/entry_names.h"

namespace tokenmill {

/// The files of a prefix cache, one for each entry, which any number of processes may share. An
/// entry's modification time says when it was last wanted. Every call may wait for the disk, and
/// fails with the cause if the disk does.
class PrefixFolder {
 public:
  /// Part of every entry's name too, so that other versions' entries just grow old.
  static constexpr uint64_t kVersion = 1;
  static constexpr size_t kMostPieceBytes = 256 << 10;

  using Time = std::chrono::sys_time<std::chrono::nanoseconds>;
  /// The memory that an entry's bytes come from or go to.
  using Pieces = std::span<const std::span<std::byte>>;
  /// All that touches that memory. Returns false, and copies nothing, to give the entry up.
  using Copy = std::function<bool(std::span<const std::byte> from, std::span<std::byte> to)>;

  /// Makes the private folder inside `parent`, if it is missing.
  static std::error_code create(const std::filesystem::path& parent);
  static bool exists(const std::filesystem::path& parent);

  /// Fails if it is another user's, who could read prompts from it or plant answers in it.
  explicit PrefixFolder(const std::filesystem::path& parent);

  bool has(const EntryName& name) const;

  /// False if the entry is missing or was given up. A damaged one is removed, and fails.
  bool read(const EntryName& name, Pieces pieces, const Copy& copy) const;

  /// False if the entry is missing.
  bool touch(const EntryName& name, Time time) const;

  /// Adds an entry, and first removes the oldest if the folder would pass `limit` bytes or fill the
  /// disk. False if it was given up, has no room, or is there already.
  bool write(const EntryName& name, Pieces pieces, const Copy& copy, Time time, size_t limit) const;

  /// Counts the entries anew, and removes the oldest if they take more than `limit` bytes.
  void trim(size_t limit) const;

 private:
  class Ledger;

  size_t remove_oldest(size_t limit, size_t wanted) const;
  size_t room_on_disk() const;
  [[noreturn]] void fail_to(std::string_view action) const;

  std::filesystem::path path_;
  Descriptor folder_;
};

}  // namespace tokenmill
