#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string_view>

#include "backend/options.h"

namespace tokenmill::cuda {

/// Fails unless `status` is success. `doing` completes "CUDA failed while".
void check(cudaError_t status, std::string_view doing);

/// For a release, which cannot throw.
void warn_unless_success(cudaError_t status);

template <auto kRelease>
struct Release {
  template <typename T>
  void operator()(T* handle) const {
    warn_unless_success(kRelease(handle));
  }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<kRelease>>;

template <typename T>
using DeviceArray = Owned<T*, cudaFree>;

/// Host memory that kernels can write, and that is copied without waiting.
template <typename T>
using PinnedArray = Owned<T*, cudaFreeHost>;

using Event = Owned<cudaEvent_t, cudaEventDestroy>;

/// One GPU and one stream on it.
class Gpu {
 public:
  explicit Gpu(const GpuOptions& options);

  /// Also makes the GPU the calling thread's.
  cudaStream_t stream() const;

  /// Such as 90 for sm_90.
  int capability() const { return capability_; }
  int multiprocessors() const { return multiprocessors_; }
  size_t available_bytes() const;

  template <typename T>
  DeviceArray<T> allocate(size_t count) const {
    return DeviceArray<T>(static_cast<T*>(allocate_bytes(count * sizeof(T))));
  }

  template <typename T>
  PinnedArray<T> allocate_pinned(size_t count) const {
    return PinnedArray<T>(static_cast<T*>(allocate_pinned_bytes(count * sizeof(T))));
  }

  template <typename T>
  DeviceArray<T> copy_of(const T* values, size_t count) const {
    DeviceArray<T> copy = allocate<T>(count);
    write(copy.get(), values, count * sizeof(T));
    return copy;
  }

  // These two wait for the stream.
  void write(void* target, const void* source, size_t bytes) const;
  void read(void* target, const void* source, size_t bytes) const;

  Event make_event(bool timed) const;
  void synchronize() const;

  /// Waits without throwing, before memory is released.
  void drain() const;

 private:
  void select() const;
  void* allocate_bytes(size_t bytes) const;
  void* allocate_pinned_bytes(size_t bytes) const;

  GpuOptions options_;
  int capability_ = 0;
  int multiprocessors_ = 0;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
};

}  // namespace tokenmill::cuda
