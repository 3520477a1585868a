#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

// Runs a grid with a fiber for each thread. Blocks, warps and lanes go in shuffled order, and a
// warp runs as far as it can before another starts, so that a missing barrier shows.
namespace tokenmill::emulator {

struct EmulatedKernel {
  void (*function)();
  void (*call)(void (*function)(), const void* args);
  size_t argument_bytes;
};

struct Place {
  dim3 thread;
  dim3 block;
  dim3 block_size;
  dim3 grid_size;
  char* shared;
};

/// Of the running fiber.
extern Place place;

void run_grid(const EmulatedKernel& kernel, const void* args, dim3 grid, dim3 block,
              size_t shared_bytes);

[[noreturn]] void fault(const char* what);

/// Passed over if TOKENMILL_SKIP_BARRIER names it, as "rows.cu:12".
void barrier(bool whole_block, const char* file, int line);

/// Waits for all 32 lanes, and then calls `perform` once, with the `operands` of each.
void meet(void (*perform)(void* const* operands), void* operands);

// Shared memory is poisoned when a copy starts, and filled only when its thread waits for it.
void start_copy(void* target, const void* source, size_t bytes, bool wanted);
void commit_copies();
void wait_for_copies(size_t latest);

}  // namespace tokenmill::emulator
