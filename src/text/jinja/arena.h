#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/error.h"

namespace tokenmill::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxStackBytes = size_t{512} << 10;

struct Limits {
  size_t steps = 100'000'000;
  size_t bytes = size_t{256} << 20;  ///< All that is ever allocated, the output included.
};

/// A template went past a limit.
class LimitError : public UsageError {
 public:
  using UsageError::UsageError;
};

/// Owns every value made on this thread while it lives, and meters the work done on them. Nothing
/// is freed earlier, so values are plain handles: cheap to copy, safe in cycles, never destroyed.
class Arena {
 public:
  explicit Arena(Limits limits = {});
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  static void* allocate(size_t bytes);

  template <typename T, typename... Args>
  static T* make(Args&&... args) {
    static_assert(std::is_trivially_destructible_v<T>);
    return new (allocate(sizeof(T))) T{std::forward<Args>(args)...};
  }

  static void spend(size_t steps);

  /// The cost of a pass over `bytes` that is as fast as copying them.
  static void spend_scan(size_t bytes) { spend(1 + bytes / 32); }

  /// One step, and a check of the stack. Every recursive function calls it.
  static void descend();

 private:
  Limits limits_;
  size_t steps_ = 0;
  size_t bytes_ = 0;
  size_t stack_base_;
  Arena* outer_;
  std::vector<void*> blocks_;
  std::span<std::byte> unused_;
};

/// A growing array in the arena. Spans taken from it stay readable after it has grown.
template <typename T>
class ArenaVector {
 public:
  std::span<T> span() const { return {data_, size_}; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](size_t index) const { return data_[index]; }
  T& back() const { return data_[size_ - 1]; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  void clear() { size_ = 0; }

  void reserve(size_t capacity) {
    if (capacity <= capacity_) return;
    capacity_ = std::max(capacity + capacity / 8, 2 * capacity_);
    T* const larger = static_cast<T*>(Arena::allocate(capacity_ * sizeof(T)));
    std::uninitialized_copy_n(data_, size_, larger);
    data_ = larger;
  }

  void append(std::span<const T> items) {
    reserve(size_ + items.size());
    std::uninitialized_copy_n(items.data(), items.size(), end());
    size_ += items.size();
  }

  void push_back(const T& item) { append({&item, 1}); }

 private:
  T* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace tokenmill::jinja
