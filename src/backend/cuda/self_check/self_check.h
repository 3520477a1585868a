#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace tokenmill::cuda {

/// What a model asks for besides its matrices.
struct ModelNeeds {
  AttentionShape attention;
  ExpertShape experts;
};

struct FastPath {
  std::string name;
  /// Runs it at small sizes on a back end of its own. Fails if it differs from plain host code, or
  /// if a row's bits depend on the other rows.
  std::function<void(const BackendOptions&, ThreadPool&)> check;
};

/// Those that the model will use. They hold views of `sources`.
std::vector<FastPath> fast_paths(const ModelNeeds& needs, std::span<const MatrixSource> sources,
                                 const BackendOptions& options);

/// Checks those that this process has not yet seen pass on this GPU, and names one that fails.
void check_fast_paths(const ModelNeeds& needs, std::span<const MatrixSource> sources,
                      const BackendOptions& options, ThreadPool& pool);

}  // namespace tokenmill::cuda
