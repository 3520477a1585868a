#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/cpu/limits.h"
#include "backend/profile.h"
#include "tools/bench/model_bench.h"

namespace tokenmill {

struct ModelBenchResult {
  std::string instruction_set;
  int threads;
  double load_seconds;
  double prefill_tokens_per_s;
  double decode_tokens_per_s;
  double first_token_seconds;  ///< The median over streams.
  size_t weight_bytes;
  size_t kv_bytes;
  size_t peak_memory_bytes;
  MachineLimits limits;
  std::optional<DraftCounts> drafts;  ///< With speculation.
  std::vector<Profile::Op> prefill_ops;
  std::vector<Profile::Op> decode_ops;
  // Over all repetitions, as the ops are.
  double prefill_seconds;
  double decode_seconds;
};

void print_model_bench(const ModelBenchOptions& options, const ModelBenchResult& result);

}  // namespace tokenmill
