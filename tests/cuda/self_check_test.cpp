#include "backend/cuda/self_check/self_check.h"

#include <cfenv>

#include "backend/op_suite.h"
#include "cuda/checks/tiny_model.h"
#include "cuda/machine_fixture.h"
#include "support/expect_error.h"

namespace tokenmill {
namespace {

using emulator::KernelRun;

/// The kernel that takes the most shared memory, which is a path's fast one.
const void* fast_kernel_of(const std::function<void()>& work) {
  KernelRun most{};
  emulator::machine().tamper = [&](const KernelRun& kernel, const auto& run) {
    if (kernel.shared_bytes >= most.shared_bytes) most = kernel;
    run();
  };
  work();
  emulator::machine().tamper = nullptr;
  return most.entry;
}

TEST_F(CudaMachine, EachFastPathPassesItsCheckAndFailsItWithoutItsKernel) {
  const TestMatrix weights(DType::q4_0, 32, 64, 1);
  const cuda::ModelNeeds needs{{1, 2, 1, 16, 1, 1, {1, 2, 16, 16, 4}}, {6, 2, 32}};
  std::vector<std::string> names;
  for (const auto& [name, check] : cuda::fast_paths(needs, std::array{weights.source()}, {})) {
    const auto work = std::bind_front(check, on_gpu().backend, std::ref(pool));
    gpu.tamper = [lost = fast_kernel_of(work)](const KernelRun& kernel, const auto& run) {
      if (kernel.entry != lost) run();
    };
    EXPECT_THROW(work(), Error) << name;
    names.push_back(name.substr(0, name.find(' ')));
  }
  EXPECT_THAT(names, testing::ElementsAre("products", "routing", "attention", "the", "sampling"));
}

// What has passed on a GPU is not checked again, so these use one that no other test does.
TEST_F(CudaMachine, AFaultyGpuStopsTheLoadWithThePathsName) {
  const ModelOptions options = on_gpu(Quantization::none, {.index = 7});
  gpu.tamper = [](const KernelRun& kernel, const auto& run) {
    if (kernel.shared_bytes == 0) run();
  };
  EXPECT_ERROR(SoloRun(tiny_llama(), options),
               "GPU 7 failed the self-check of products of BF16 weights, 100 by 64: its results");
  gpu.tamper = [](const KernelRun& kernel, const auto& run) {
    std::fesetround(kernel.threads > 2048 ? FE_TOWARDZERO : FE_TONEAREST);
    run();
    std::fesetround(FE_TONEAREST);
  };
  EXPECT_ERROR(SoloRun(tiny_llama(), options), "other bits in a step of 70 than in one of 13");
}

}  // namespace
}  // namespace tokenmill
