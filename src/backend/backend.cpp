#include "backend/backend.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/instruction_sets.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/log.h"

namespace tokenmill {

std::unique_ptr<Backend> make_backend(const BackendOptions& options, ThreadPool& pool) {
  if (options.device == Device::cuda) return make_cuda_backend(options, pool);
  if (options.gpu.memory_utilization != GpuOptions().memory_utilization) {
    log_warning("--gpu-memory-utilization is ignored on the CPU; see --kv-cache-memory-bytes");
  }
  if (options.device == Device::reference) return make_reference_backend();
  return make_cpu_backend(cpu::chosen_kernels(), options, pool);
}

}  // namespace tokenmill
