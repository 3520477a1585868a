#include "engine/disk/disk_context.h"

#include <algorithm>

#include "base/log.h"
#include "engine/disk/prefix_folder.h"

namespace tokenmill {

size_t DiskContext::block_bytes() const {
  size_t bytes = 0;
  for (const std::span<std::byte> part : memory) bytes += part.size() / blocks;
  return bytes;
}

std::vector<std::span<std::byte>> DiskContext::pieces_of(std::span<const StoredBlock> entry) const {
  std::vector<std::span<std::byte>> pieces;
  for (const StoredBlock& stored : entry) {
    for (const std::span<std::byte> part : memory) {
      const size_t size = part.size() / blocks;
      for (size_t at = 0; at < size; at += PrefixFolder::kMostPieceBytes) {
        pieces.push_back(part.subspan(stored.block * size + at,
                                      std::min(PrefixFolder::kMostPieceBytes, size - at)));
      }
    }
  }
  return pieces;
}

void DiskContext::report(std::string_view error) {
  ++errors;
  if (const Instant now = steady_now(); now >= next_warning.load()) {
    next_warning = now + std::chrono::minutes(1);
    log_warning("the prefix cache on disk has failed, so more may be computed: {}", error);
  }
}

}  // namespace tokenmill
