#pragma once

#include <filesystem>
#include <ostream>
#include <span>

#include "base/clock.h"
#include "cuda/gpu_check/task.h"

namespace tokenmill {

/// Runs the tasks in order in a child process, and after each failure in a new one, since a CUDA
/// error can outlast its cause. The caller must not have used CUDA. Prints every result as it
/// comes, and writes all so far to `json`. Returns the number of failures.
int supervise(std::span<const GpuTask> tasks, Instant deadline, const std::filesystem::path& json,
              std::ostream& out);

}  // namespace tokenmill
