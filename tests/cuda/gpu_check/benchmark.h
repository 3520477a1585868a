#pragma once

#include <chrono>
#include <ostream>
#include <vector>

#include "base/thread_pool.h"
#include "model/config.h"

namespace tokenmill {

struct GpuBenchmark {
  ModelConfig config;
  std::vector<int> streams = {1, 64, 256};
  int prompt_tokens = 1000;
  int output_tokens = 1000;
  /// What is not expected to end by then is left out.
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
};

/// Prints the rates of the engine on random weights in FP8, where the time went, and the rates in
/// BF16 and int4.
void run_gpu_benchmark(const GpuBenchmark& benchmark, ThreadPool& pool, std::ostream& out);

}  // namespace tokenmill
