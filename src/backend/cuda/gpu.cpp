#include "backend/cuda/gpu.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace tokenmill::cuda {

void check(cudaError_t status, std::string_view doing) {
  if (status != cudaSuccess) fail("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

void warn_unless_success(cudaError_t status) {
  if (status == cudaSuccess) return;
  log_warning("CUDA failed while releasing a resource: {}", cudaGetErrorString(status));
}

Gpu::Gpu(const GpuOptions& options) : options_(options) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    fail(
        "--device cuda needs an NVIDIA GPU and a driver for CUDA {} or later ({}); use --device "
        "cpu",
        CUDART_VERSION / 1000, cudaGetErrorString(status));
  }
  if (options.index >= count) {
    fail("this process needs GPU number {}, but only {} can be seen; check CUDA_VISIBLE_DEVICES",
         options.index, count);
  }
  select();
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, options.index), "asking about the GPU");
    return value;
  };
  capability_ = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                attribute(cudaDevAttrComputeCapabilityMinor);
  if (capability_ < 80) {
    fail("the GPU is sm_{}, and --device cuda needs sm_80 or later; use --device cpu", capability_);
  }
  multiprocessors_ = attribute(cudaDevAttrMultiProcessorCount);
  cudaStream_t made = nullptr;
  check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "creating a stream");
  stream_.reset(made);
}

void Gpu::select() const {
  check(cudaSetDevice(options_.index), "selecting the GPU");
}

cudaStream_t Gpu::stream() const {
  select();
  return stream_.get();
}

size_t Gpu::available_bytes() const {
  select();
  size_t unused = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&unused, &total), "asking for the free memory");
  const auto margin = static_cast<size_t>((1 - options_.memory_utilization) * total);
  return unused - std::min(unused, margin);
}

void* Gpu::allocate_bytes(size_t bytes) const {
  select();
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    fail(
        "the GPU has no room for {} MiB more; lower --gpu-memory-utilization, or use a smaller "
        "model",
        bytes >> 20);
  }
  check(status, "allocating memory");
  return memory;
}

void* Gpu::allocate_pinned_bytes(size_t bytes) const {
  select();
  void* memory = nullptr;
  check(cudaMallocHost(&memory, std::max<size_t>(bytes, 1)), "allocating pinned memory");
  return memory;
}

void Gpu::write(void* target, const void* source, size_t bytes) const {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, stream()),
        "copying to the GPU");
  synchronize();
}

void Gpu::read(void* target, const void* source, size_t bytes) const {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, stream()),
        "copying from the GPU");
  synchronize();
}

Event Gpu::make_event(bool timed) const {
  select();
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming),
        "creating an event");
  return Event(event);
}

void Gpu::synchronize() const {
  check(cudaStreamSynchronize(stream()), "running kernels");
}

void Gpu::drain() const {
  warn_unless_success(cudaSetDevice(options_.index));
  warn_unless_success(cudaStreamSynchronize(stream_.get()));
}

}  // namespace tokenmill::cuda
