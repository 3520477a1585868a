#pragma once

#include "model/load.h"

namespace tokenmill {

/// For rank 0: has every rank load its shard, and returns them as one model. Without a cluster in
/// the options it starts the other ranks as threads, which end with the model. Its weight_bytes()
/// are all ranks' together; its other sizes are those of the rank that is tightest for memory.
std::unique_ptr<Model> load_parallel_model(const std::filesystem::path& path,
                                           const ModelOptions& options, ThreadPool& pool);

}  // namespace tokenmill
