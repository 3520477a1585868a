#pragma once

#include <atomic>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "engine/options.h"
#include "scheduler/restore.h"

namespace tokenmill {

/// What the reader and the writer of a prefix cache on disk both know. Their threads keep it alive,
/// since one that hangs on the disk is left behind.
struct DiskContext {
  DiskCacheOptions options;
  std::string identity;  ///< Of all that decides a block's bytes besides the tokens.
  CacheLayout layout;
  int blocks = 0;
  std::vector<std::span<std::byte>> memory;  ///< As Model::block_memory() gives it.

  std::atomic<uint64_t> read_bytes = 0;
  std::atomic<uint64_t> written_bytes = 0;
  std::atomic<uint64_t> errors = 0;
  std::atomic<Instant> next_warning = Instant();

  int state_slot() const { return static_cast<int>(layout.windows.size()); }

  /// The start of a list that makes one entry: a block, or a recurrent state.
  std::span<const StoredBlock> first_entry(std::span<const StoredBlock> list) const {
    return list.first(list[0].slot == state_slot() ? layout.state_blocks : 1);
  }

  size_t block_bytes() const;

  /// Where an entry's bytes are, in pieces that are quickly copied.
  std::vector<std::span<std::byte>> pieces_of(std::span<const StoredBlock> entry) const;

  /// Counts an error, and logs one a minute.
  void report(std::string_view error);
};

}  // namespace tokenmill
