#pragma once

#include <memory>

#include "backend/backend.h"

namespace tokenmill {

/// Fails in a build without CUDA.
void require_cuda_build();

/// Fails, naming the cause, in a build without CUDA or without a driver or a fit GPU.
std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& options, ThreadPool& pool);

}  // namespace tokenmill
