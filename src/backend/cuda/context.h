#pragma once

#include "backend/cuda/buffers.h"
#include "backend/cuda/command_queue.h"
#include "backend/cuda/device_batch.h"

namespace tokenmill::cuda {

/// What all parts of the back end work on.
struct Context {
  explicit Context(const BackendOptions& chosen) : options(chosen) {}

  /// Of the step's batch.
  int rows() const { return batch.host->rows(); }

  BackendOptions options;
  Gpu gpu{options.gpu};
  CommandQueue queue{gpu, options};
  Buffers buffers{gpu};
  DeviceBatch batch;
};

}  // namespace tokenmill::cuda
