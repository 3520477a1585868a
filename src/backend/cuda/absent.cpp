#include "backend/cuda/cuda_backend.h"
#include "base/error.h"

namespace tokenmill {

void require_cuda_build() {
  fail<UsageError>(
      "this build runs on the CPU only; use --device cpu, or build with `make build CUDA=ON`");
}

std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& /*options*/,
                                           ThreadPool& /*pool*/) {
  require_cuda_build();
  return nullptr;
}

}  // namespace tokenmill
