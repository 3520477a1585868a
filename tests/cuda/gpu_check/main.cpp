#include <gtest/gtest.h>
#include <sched.h>

#include <iostream>

#include "backend/cuda/cuda_backend.h"
#include "cuda/checks/tiny_model.h"
#include "cuda/gpu_check/benchmark.h"

namespace tokenmill {
namespace {

int check_gpu(bool with_benchmark) {
  // A minute is left for a run that is under way.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(7);
  cpu_set_t allowed;
  ThreadPool pool(sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1);
  make_cuda_backend({}, pool);  // Without a GPU, one message is enough.
  const int status = RUN_ALL_TESTS();
  if (with_benchmark) {
    std::cout << "\nThe shape of Llama 3.1 8B, with random weights.\n";
    run_gpu_benchmark({.config = llama_8b(), .deadline = deadline}, pool, std::cout);
  }
  std::cout << (status == 0 ? "\nAll checks passed.\n" : "\nSOME CHECKS FAILED; see above.\n");
  return status;
}

}  // namespace
}  // namespace tokenmill

int main(int argc, char** argv) {
  GTEST_FLAG_SET(brief, true);
  testing::InitGoogleTest(&argc, argv);
  const bool checks_only = argc == 2 && std::string_view(argv[1]) == "--no-benchmark";
  if (argc > 1 && !checks_only) {
    std::cerr << "usage: gpu-check [--no-benchmark] [--gtest_filter=PATTERN]\n";
    return 2;
  }
  try {
    return tokenmill::check_gpu(!checks_only);
  } catch (const std::exception& error) {
    std::cerr << "gpu-check: " << error.what() << '\n';
    return 1;
  }
}
