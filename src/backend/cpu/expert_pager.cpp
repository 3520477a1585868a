#include "backend/cpu/expert_pager.h"

#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"

namespace tokenmill::cpu {

uint64_t matrix_checksum(const PackedMatrix& matrix) {
  return XXH3_64bits(matrix.data, matrix.bytes());
}

ExpertPager::ExpertPager(std::span<const PackedMatrix> matrices, std::vector<uint64_t> checksums,
                         std::filesystem::path path)
    : matrices_(matrices),
      checksums_(std::move(checksums)),
      is_sound_(matrices.size()),
      path_(std::move(path)) {}

void ExpertPager::read_ahead(const PackedMatrix& matrix) {
  // One piece of advice reads no more than the disk's read-ahead, which is usually this much.
  constexpr size_t kAdviceBytes = 128 << 10;
  const size_t page = getpagesize();
  const size_t lead = reinterpret_cast<uintptr_t>(matrix.data) % page;
  std::byte* const start = const_cast<std::byte*>(matrix.data) - lead;
  const size_t pages = ceil_div(lead + matrix.bytes(), page);
  std::array<unsigned char, 4096> present;
  for (size_t first = 0; first < pages; first += present.size()) {
    const size_t count = std::min(present.size(), pages - first);
    if (mincore(start + first * page, count * page, present.data()) != 0) return;
    for (size_t i = 0; i < count;) {
      const size_t run = (present[i] & 1) != 0 ? 0 : std::min(kAdviceBytes / page, count - i);
      if (run > 0) madvise(start + (first + i) * page, run * page, MADV_WILLNEED);
      i += std::max<size_t>(run, 1);
    }
  }
}

void ExpertPager::check(const PackedMatrix& matrix) {
  const size_t index = &matrix - matrices_.data();
  if (is_sound_[index]) return;
  is_sound_[index] = matrix_checksum(matrix) == checksums_[index];
  if (is_sound_[index]) return;
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
  fail("the weight cache {} is damaged; load the model again to rebuild it", path_.string());
}

}  // namespace tokenmill::cpu
