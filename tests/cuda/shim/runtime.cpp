#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "base/arithmetic.h"
#include "fibers.h"
#include "machine.h"

// Work runs as late as it may: only when the host waits for it. So the host sees no result early,
// and spoils whatever it changes too soon.
inline namespace emulated_cuda {

struct EmulatedGraph {
  std::vector<std::function<void()>> work;
  std::shared_ptr<const void> identity = std::make_shared<char>();
};

struct EmulatedStream {
  int device;
  std::deque<std::function<void()>> work;
  std::unique_ptr<EmulatedGraph> capture;
  std::thread::id capturing_thread;
};

struct EmulatedEvent {
  bool is_timed;
  cudaStream_t waiting_in = nullptr;
  std::chrono::steady_clock::time_point time;
};

}  // namespace emulated_cuda

namespace tokenmill::emulator {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kAlignment = 256;
constexpr size_t kPoisonedBytes = 256 << 10;
constexpr char kSlackByte = '\xfe';

/// It ends in slack that must stay as it is, and then in a page that cannot be touched.
struct Allocation {
  size_t bytes;
  bool is_host;
  int device;

  size_t aligned() const { return round_up(bytes, kAlignment); }
  size_t mapped() const { return round_up(bytes, kPage); }
};

std::recursive_mutex mutex;
std::map<const char*, Allocation> allocations;
std::set<cudaStream_t> streams;
std::map<const void*, size_t> shared_limits;
size_t device_bytes = 0;
thread_local int current_device = 0;

void run_next(cudaStream_t stream) {
  const std::function<void()> work = std::move(stream->work.front());
  stream->work.pop_front();
  work();
}

void drain(cudaStream_t stream) {
  while (!stream->work.empty()) run_next(stream);
}

void drain_device(int device) {
  for (cudaStream_t stream : streams) {
    if (stream->device == device) drain(stream);
  }
}

bool is_capturing() {
  return std::ranges::any_of(streams, [](cudaStream_t stream) {
    return stream->capture && stream->capturing_thread == std::this_thread::get_id();
  });
}

template <typename Body>
cudaError_t call(const Body& body) {
  const std::lock_guard lock(mutex);
  return next_call_fails() ? cudaErrorLaunchFailure : body();
}

/// For what a capture does not allow.
template <typename Body>
cudaError_t blocking_call(const Body& body) {
  return call([&] { return is_capturing() ? cudaErrorStreamCaptureUnsupported : body(); });
}

/// As on a GPU, a kernel's failure shows in a wait, and stays.
cudaError_t end_wait() {
  const size_t number = machine().waits++;
  return number >= machine().failing_wait.value_or(SIZE_MAX) ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t allocate(void** memory, const Allocation& wanted) {
  return blocking_call([&] {
    if (!wanted.is_host && device_bytes + wanted.bytes > machine().memory_bytes) {
      return cudaErrorMemoryAllocation;
    }
    auto* mapping =
        static_cast<char*>(mmap(nullptr, wanted.mapped() + kPage, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (mapping == MAP_FAILED || mprotect(mapping + wanted.mapped(), kPage, PROT_NONE) != 0) {
      return cudaErrorMemoryAllocation;
    }
    char* first = mapping + wanted.mapped() - wanted.aligned();
    std::fill_n(first, std::min(wanted.bytes, kPoisonedBytes), '\xff');
    std::fill(first + wanted.bytes, first + wanted.aligned(), kSlackByte);
    allocations[first] = wanted;
    device_bytes += wanted.is_host ? 0 : wanted.bytes;
    ++machine().allocations;
    *memory = first;
    return cudaSuccess;
  });
}

cudaError_t release(void* memory, bool is_host) {
  const std::lock_guard lock(mutex);
  auto* first = static_cast<char*>(memory);
  const auto found = allocations.find(first);
  if (found == allocations.end() || found->second.is_host != is_host) fault("a wrong release");
  drain_device(found->second.device);
  const Allocation old = allocations.extract(found).mapped();
  if (std::any_of(first + old.bytes, first + old.aligned(),
                  [](char c) { return c != kSlackByte; })) {
    fault("something wrote past the end of an allocation");
  }
  munmap(first + old.aligned() - old.mapped(), old.mapped() + kPage);
  device_bytes -= is_host ? 0 : old.bytes;
  --machine().allocations;
  return cudaSuccess;
}

template <typename T>
cudaError_t give(T* target, T value) {
  *target = value;
  return cudaSuccess;
}

}  // namespace

Machine& machine() {
  static Machine instance;
  return instance;
}

bool next_call_fails() {
  const std::lock_guard lock(mutex);
  return machine().calls++ == machine().failing_call;
}

bool is_device_memory(const void* memory, size_t bytes) {
  const std::lock_guard lock(mutex);
  const auto* first = static_cast<const char*>(memory);
  const auto after = allocations.upper_bound(first);
  if (after == allocations.begin()) return false;
  const auto& [start, allocation] = *std::prev(after);
  return !allocation.is_host && first + bytes <= start + allocation.bytes;
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard lock(mutex);
  if (stream->capture) return stream->capture->work.push_back(std::move(work));
  stream->work.push_back(std::move(work));
}

std::shared_ptr<const void> recording_of(cudaStream_t stream) {
  return stream->capture ? stream->capture->identity : nullptr;
}

void wait_for(cudaStream_t other, cudaStream_t own, std::function<void()> again) {
  own->work.push_front(std::move(again));
  if (streams.contains(other) && !other->work.empty()) return run_next(other);
  // Whoever runs work holds it once.
  mutex.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(100));
  mutex.lock();
}

}  // namespace tokenmill::emulator

inline namespace emulated_cuda {

using namespace tokenmill::emulator;

const char* cudaGetErrorString(cudaError_t error) {
  constexpr const char* kNames[] = {"no error",          "invalid value",   "out of memory",
                                    "bad configuration", "no driver",       "not ready",
                                    "launch failure",    "not in a capture"};
  return kNames[error];
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call([&] {
    return machine().has_driver ? give(count, machine().devices) : cudaErrorInsufficientDriver;
  });
}

cudaError_t cudaSetDevice(int device) {
  return device < machine().devices ? give(&current_device, device) : cudaErrorInvalidValue;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  const int both = machine().capability;
  // The last three are an H100's.
  const int values[] = {both / 10, both % 10, machine().multiprocessors, 1980000, 2619000, 5120};
  return call([&] { return give(value, values[attribute]); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  return call([&] { return give(properties, {"emulator"}); });
}

cudaError_t cudaMemGetInfo(size_t* unused, size_t* total) {
  *total = machine().memory_bytes;
  return call([&] { return give(unused, *total - device_bytes); });
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return allocate(memory, {bytes, false, current_device});
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  return allocate(memory, {bytes, true, current_device});
}

cudaError_t cudaFree(void* memory) {
  return release(memory, false);
}

cudaError_t cudaFreeHost(void* memory) {
  return release(memory, true);
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call([&] {
    const bool to_host = kind == cudaMemcpyDeviceToHost;
    if (!is_device_memory(to_host ? source : target, bytes)) return cudaErrorInvalidValue;
    machine().bytes_copied_to_host += to_host ? bytes : 0;
    enqueue(stream, [=] { std::memcpy(target, source, bytes); });
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return call(
      [&] { return give(stream, *streams.insert(new EmulatedStream{current_device}).first); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  drain(stream);
  streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  if (stream->capture) return cudaErrorStreamCaptureUnsupported;
  drain(stream);
  return end_wait();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call([&] { return give(event, new EmulatedEvent{flags != cudaEventDisableTiming}); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const std::lock_guard lock(mutex);
  while (event->waiting_in != nullptr) run_next(event->waiting_in);
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return blocking_call([&] {
    event->waiting_in = stream;
    enqueue(stream,
            [event] { *event = {event->is_timed, nullptr, std::chrono::steady_clock::now()}; });
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard lock(mutex);
  if (is_capturing()) return cudaErrorStreamCaptureUnsupported;
  while (event->waiting_in != nullptr) run_next(event->waiting_in);
  return end_wait();
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call([&] {
    if (!start->is_timed || !end->is_timed) return cudaErrorInvalidValue;
    if (start->waiting_in != nullptr || end->waiting_in != nullptr) return cudaErrorNotReady;
    return give(milliseconds,
                std::chrono::duration<float, std::milli>(end->time - start->time).count());
  });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute /*attribute*/, int value) {
  // The limit of sm_86 and sm_89, which is the lowest.
  return call([&] {
    return value > 99 << 10 ? cudaErrorInvalidValue : give<size_t>(&shared_limits[kernel], value);
  });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** args,
                             size_t shared_bytes, cudaStream_t stream) {
  return call([&] {
    if (std::min({grid.x, grid.y, grid.z, block.x}) == 0 || std::max(grid.y, grid.z) > 65535 ||
        block.x > 1024) {
      return cudaErrorInvalidConfiguration;
    }
    if (shared_bytes > std::max<size_t>(48 << 10, shared_limits[kernel])) {
      return cudaErrorInvalidValue;
    }
    const auto* emulated = static_cast<const EmulatedKernel*>(kernel);
    const auto* first = static_cast<const char*>(args[0]);
    machine().kernel_launches += stream->capture ? 0 : 1;
    enqueue(stream, [=, copy = std::vector(first, first + emulated->argument_bytes)] {
      const auto run = [&] { run_grid(*emulated, copy.data(), grid, block, shared_bytes); };
      if (!machine().tamper) return run();
      machine().tamper({kernel, size_t{1} * grid.x * grid.y * grid.z * block.x, shared_bytes}, run);
    });
    return cudaSuccess;
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return blocking_call([&] {
    stream->capture = std::make_unique<EmulatedGraph>();
    stream->capturing_thread = std::this_thread::get_id();
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::lock_guard lock(mutex);
  std::unique_ptr<EmulatedGraph> captured = std::move(stream->capture);
  return call([&] { return captured ? give(graph, captured.release()) : cudaErrorInvalidValue; });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return call([&] { return give(ready, new EmulatedGraph(*graph)); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return call([&] {
    ++machine().graph_launches;
    for (const std::function<void()>& work : graph->work) enqueue(stream, work);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  return cudaGraphDestroy(graph);
}

}  // namespace emulated_cuda
