#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/expert_pager.h"
#include "backend/cpu/kernels.h"
#include "base/arena.h"
#include "base/files.h"

namespace tokenmill::cpu {

/// A model's matrices, with the memory or the mapped file that holds them.
struct PackedWeights {
  std::vector<PackedMatrix> matrices;
  std::set<std::vector<int32_t>> input_orders;
  Arena arena;
  std::optional<MappedFile> file;
  std::optional<ExpertPager> pager;  ///< If some of the matrices are paged.
};

/// Maps the cache file if it is sound, and otherwise packs the sources. A file that is stale or
/// damaged is written anew, a few matrices at a time; a missing one only if `cache` asks for it.
std::unique_ptr<PackedWeights> load_packed_weights(std::span<const MatrixSource> sources,
                                                   const std::optional<WeightCacheFile>& cache,
                                                   const Kernels& kernels, ThreadPool& pool);

}  // namespace tokenmill::cpu
