#include "settings/gpu_steps.h"

#include <gtest/gtest.h>

namespace tokenmill {
namespace {

/// The real --device refuses cuda in a build without it.
EngineOptions steps_after(const std::vector<std::pair<const char*, const char*>>& settings) {
  RuntimeOptions options;
  Flags flags;
  flags.add_choice("device", options.loading.backend.device,
                   {{"cpu", Device::cpu}, {"cuda", Device::cuda}}, "");
  flags.add("max-num-seqs", options.engine.max_num_seqs, "");
  flags.add("max-num-batched-tokens", options.engine.max_num_batched_tokens, "");
  size_steps_by_device(flags, options);
  for (const auto& [name, value] : settings) flags.find(name)->set(value);
  return options.engine;
}

TEST(GpuSteps, OnlyWhatIsNotGivenIsLeftToTheGpu) {
  for (const EngineOptions& steps : {steps_after({{"device", "cuda"}, {"max-num-seqs", "256"}}),
                                     steps_after({{"max-num-seqs", "256"}, {"device", "cuda"}})}) {
    EXPECT_EQ(std::pair(steps.max_num_seqs, steps.fits_num_seqs), std::pair(256, false));
    EXPECT_EQ(std::pair(steps.max_num_batched_tokens, steps.fits_batched_tokens),
              std::pair(8192, true));
  }
  const EngineOptions cpu = steps_after({{"device", "cuda"}, {"device", "cpu"}});
  EXPECT_EQ(std::pair(cpu.max_num_batched_tokens, cpu.fits_batched_tokens), std::pair(512, false));
}

}  // namespace
}  // namespace tokenmill
