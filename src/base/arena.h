#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tokenmill {

/// Hands out zeroed, 64-byte aligned memory, back to back, on huge pages where the system has them.
/// A page costs nothing until it is touched, and all are freed together.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  template <typename T = std::byte>
  T* allocate(size_t count) {
    return reinterpret_cast<T*>(allocate_bytes(count * sizeof(T)));
  }

 private:
  std::byte* allocate_bytes(size_t size);

  std::vector<std::span<std::byte>> mappings_;
  std::span<std::byte> free_;
};

/// Gives the whole pages within some of an arena's memory back to the system. They read as zeros.
void release_pages(std::span<std::byte> memory);

/// Whether some of an arena's memory gets huge pages from now on, as it does at first.
void allow_huge_pages(std::span<std::byte> memory, bool allowed);

}  // namespace tokenmill
