#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

namespace tokenmill::emulator {

struct KernelRun {
  const void* entry;
  size_t threads;  ///< Of all blocks.
  size_t shared_bytes;
};

/// The emulated GPU, as tests set it up and watch it.
struct Machine {
  bool has_driver = true;
  int devices = 8;  ///< They share the memory and the counts.
  int capability = 90;
  int multiprocessors = 4;  ///< So few that a small batch fills them.
  size_t memory_bytes = size_t{16} << 30;
  std::optional<size_t> failing_call;  ///< Among those that `calls` counts; it fails once.
  std::optional<size_t> failing_wait;  ///< Among `waits`; every later one fails too.
  /// If set, it is called in a kernel's place, and `run` runs the kernel.
  std::function<void(const KernelRun& kernel, const std::function<void()>& run)> tamper;

  size_t calls = 0;  ///< All but those that wait, or release something.
  size_t waits = 0;  ///< For a stream or an event.
  size_t kernel_launches = 0;
  size_t graph_launches = 0;
  size_t gemms = 0;
  size_t bytes_copied_to_host = 0;
  size_t allocations = 0;
};

Machine& machine();

// For the models of CUTLASS and NCCL.
bool next_call_fails();
bool is_device_memory(const void* memory, size_t bytes);
void enqueue(cudaStream_t stream, std::function<void()> work);

/// The graph that the stream is recording, or null. It lasts as long as the graph does.
std::shared_ptr<const void> recording_of(cudaStream_t stream);

/// For work that needs another stream's: runs the next of `other`, or lets its thread bring some,
/// and has `again` run before the rest of `own`.
void wait_for(cudaStream_t other, cudaStream_t own, std::function<void()> again);

}  // namespace tokenmill::emulator
