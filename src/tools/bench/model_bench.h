#pragma once

#include "engine/options.h"

namespace tokenmill {

struct ModelBenchOptions {
  int prompt_tokens = 512;
  int output_tokens = 128;
  int concurrency = 1;
  int repetitions = 1;  ///< Each figure is the median over these.
  bool profile = false;
  bool json = false;
};

/// Measures the engine on random prompts, and prints the result.
void bench_model(const RuntimeOptions& runtime, const ModelBenchOptions& options);

}  // namespace tokenmill
