#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <optional>

namespace tokenmill::emulator {

/// The emulated GPU, as tests set it up and watch it.
struct Machine {
  bool has_driver = true;
  int capability = 90;
  int multiprocessors = 4;  ///< So few that a small batch fills them.
  size_t memory_bytes = size_t{16} << 30;
  std::optional<size_t> failing_call;  ///< Among those that `calls` counts; it fails once.
  std::optional<size_t> failing_wait;  ///< Among `waits`; every later one fails too.

  size_t calls = 0;  ///< All but those that wait, or release something.
  size_t waits = 0;  ///< For a stream or an event.
  size_t kernel_launches = 0;
  size_t graph_launches = 0;
  size_t blas_products = 0;
  size_t gemms = 0;
  size_t bytes_copied_to_host = 0;
  size_t allocations = 0;
};

Machine& machine();

// For the model of CUTLASS.
bool next_call_fails();
bool is_device_memory(const void* memory, size_t bytes);
void enqueue(cudaStream_t stream, std::function<void()> work);

}  // namespace tokenmill::emulator
