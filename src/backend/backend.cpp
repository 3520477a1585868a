#include "backend/backend.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/instruction_sets.h"
#include "backend/reference/reference_backend.h"

namespace tokenmill {

std::unique_ptr<Backend> make_backend(const BackendOptions& options, ThreadPool& pool) {
  if (options.device == Device::reference) return make_reference_backend();
  return make_cpu_backend(cpu::chosen_kernels(), options, pool);
}

}  // namespace tokenmill
