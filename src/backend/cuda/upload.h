#pragma once

#include <algorithm>
#include <span>

#include "backend/cuda/command_queue.h"

namespace tokenmill::cuda {

/// Arrays that go to the GPU in one copy, once a step. An array's place follows from the sizes of
/// those before it.
class Upload {
 public:
  template <typename T>
  struct Array {
    std::span<T> host;
    T* device;
  };

  Upload(const Gpu& gpu, CommandQueue& queue)
      : gpu_(gpu), queue_(queue), sent_(gpu.make_event(false)) {}

  template <typename T>
  static size_t bytes_for(size_t count) {
    return (count * sizeof(T) + 15) / 16 * 16;
  }

  /// No command that reads the last contents may be waiting in the queue.
  void begin(size_t bytes);

  /// Filled with zeros.
  template <typename T>
  Array<T> add(size_t count) {
    const Array<T> array{{reinterpret_cast<T*>(host_.get() + used_), count},
                         reinterpret_cast<T*>(device_.get() + used_)};
    std::fill_n(host_.get() + used_, bytes_for<T>(count), 0);
    used_ += bytes_for<T>(count);
    return array;
  }

  /// Takes room for `count` elements if that is more.
  template <typename T>
  const T* add_copy(std::span<const T> values, size_t count = 0) {
    const Array<T> array = add<T>(std::max(count, values.size()));
    std::ranges::copy(values, array.host.begin());
    return array.device;
  }

  void send();

 private:
  const Gpu& gpu_;
  CommandQueue& queue_;
  Event sent_;
  PinnedArray<char> host_;
  DeviceArray<char> device_;
  size_t capacity_ = 0;
  size_t used_ = 0;
};

}  // namespace tokenmill::cuda
