#pragma once

#include <gtest/gtest.h>

#include "engine/options.h"
#include "machine.h"

namespace tokenmill {

/// For what only an emulated GPU can show.
class CudaMachine : public testing::Test {
 protected:
  void SetUp() override { gpu = {}; }

  void TearDown() override {
    EXPECT_EQ(gpu.allocations, 0U);
    gpu = {};
  }

  emulator::Machine& gpu = emulator::machine();
  ThreadPool pool{1};
  EngineOptions plain{.max_model_len = 64, .max_num_seqs = 8, .speculation = {.enabled = false}};
};

}  // namespace tokenmill
