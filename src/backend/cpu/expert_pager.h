#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "backend/cpu/panel_layout.h"

namespace tokenmill::cpu {

/// What a weight cache notes of each matrix.
uint64_t matrix_checksum(const PackedMatrix& matrix);

/// Looks after the experts of a mapped weight cache that is larger than memory. The kernel reads
/// their pages when they are used and drops them when it needs the room. Only construction and a
/// failure allocate.
class ExpertPager {
 public:
  /// `matrices` lie in the file at `path`, and must outlive the pager.
  ExpertPager(std::span<const PackedMatrix> matrices, std::vector<uint64_t> checksums,
              std::filesystem::path path);

  /// Starts reading what memory lacks of one of the matrices, and does not wait. Faults alone
  /// would read a little at a time, and into the neighbouring experts.
  static void read_ahead(const PackedMatrix& matrix);

  /// Compares a matrix with its checksum, unless it has passed before. If it is damaged, removes
  /// the file so that the next start makes it anew, and fails.
  void check(const PackedMatrix& matrix);

 private:
  std::span<const PackedMatrix> matrices_;
  std::vector<uint64_t> checksums_;
  std::vector<bool> is_sound_;
  std::filesystem::path path_;
};

}  // namespace tokenmill::cpu
