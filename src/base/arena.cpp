#include "base/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"
#include "base/error.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace tokenmill {
namespace {

void advise_whole_pages(std::span<std::byte> memory, int advice) {
  const size_t page = getpagesize();
  const auto address = reinterpret_cast<uintptr_t>(memory.data());
  const size_t skipped = round_up(address, page) - address;
  if (memory.size() < skipped + page) return;
  madvise(memory.data() + skipped, (memory.size() - skipped) / page * page, advice);
}

}  // namespace

Arena::~Arena() {
  for (const std::span<std::byte> mapping : mappings_) {
#ifdef __SANITIZE_ADDRESS__
    ASAN_UNPOISON_MEMORY_REGION(mapping.data(), mapping.size());
#endif
    munmap(mapping.data(), mapping.size());
  }
}

std::byte* Arena::allocate_bytes(size_t size) {
  constexpr size_t kHugePage = size_t{2} << 20;
  constexpr size_t kMostDoublings = 5;
  // The spare line is a guard under AddressSanitizer, and elsewhere keeps equal buffers from
  // competing for the same cache sets.
  const size_t taken = round_up(size, 64) + 64;
  if (taken > free_.size()) {
    // Small at first, since a limit on mappings counts pages that are never touched.
    const size_t least = kHugePage << std::min(mappings_.size(), kMostDoublings);
    const size_t length = round_up(std::max(taken, least), kHugePage) + kHugePage;
    void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) fail("cannot reserve {} MiB of memory", length >> 20);
    madvise(start, length, MADV_HUGEPAGE);
    const auto address = reinterpret_cast<uintptr_t>(start);
    mappings_.emplace_back(static_cast<std::byte*>(start), length);
    free_ = mappings_.back().subspan(round_up(address, kHugePage) - address);
  }
  std::byte* memory = free_.data();
  free_ = free_.subspan(taken);
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(memory + size, taken - size);
#endif
  return memory;
}

void release_pages(std::span<std::byte> memory) {
  // This splits a huge page that is only partly released, which would otherwise stay allocated.
  advise_whole_pages(memory, MADV_FREE);
  advise_whole_pages(memory, MADV_DONTNEED);
}

void allow_huge_pages(std::span<std::byte> memory, bool allowed) {
  advise_whole_pages(memory, allowed ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

}  // namespace tokenmill
