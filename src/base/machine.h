#pragma once

#include <cstddef>
#include <optional>

namespace tokenmill {

/// The least of the physical cores this process may run on and its cgroup's CPU quota.
int default_thread_count();

/// In bytes, of the system or of a cgroup.
struct MemoryLevel {
  size_t left = 0;
  size_t total = 0;
};

/// Of whichever has least left, the system or one of this process's cgroups; empty if none says.
/// Only the first call allocates.
std::optional<MemoryLevel> memory_level();

/// Bytes this process can still take: the least of what the system, its cgroups and its limits on
/// address space and data have left. Some of the last is kept for stacks and the heap.
size_t available_memory_bytes();

/// Under a limit on address space, keeps malloc from spending it on an arena for every thread. For
/// main(), before any thread starts.
void fit_malloc_to_address_limit();

/// The most resident memory this process has had.
size_t peak_memory_bytes();

}  // namespace tokenmill
