#include "backend/cuda/self_check/self_check.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "backend/cuda/gpu.h"
#include "backend/cuda/self_check/probe.h"
#include "base/error.h"

namespace tokenmill::cuda {

std::vector<FastPath> fast_paths(const ModelNeeds& needs, std::span<const MatrixSource> sources,
                                 const BackendOptions& options) {
  std::vector<FastPath> paths;
  const auto add = [&](const Probe& probe) {
    if (std::ranges::count(paths, probe.name, &FastPath::name) > 0) return;
    paths.push_back({probe.name, std::bind_front(check_probe, probe)});
  };
  std::ranges::for_each(product_probes(sources), add);
  std::ranges::for_each(expert_probes(needs.experts, sources), add);
  const AttentionShape& shape = needs.attention;
  const int multiprocessors = Gpu(options.gpu).multiprocessors();
  for (int index = 0; index < shape.layouts(); ++index) {
    const HeadLayout layout = shape.layout(index);
    if (layout.layers == 0 || layout.heads == 0) continue;
    add(attention_probe(layout, shape.is_latent, options.kv_type, multiprocessors));
  }
  if (shape.recurrent_layers > 0) add(recurrence_probe(shape.recurrent));
  int64_t tallest = 0;  // The vocabulary, in all but the smallest models.
  for (const MatrixSource& source : sources) tallest = std::max(tallest, source.tensor.rows);
  paths.push_back(sampling_path(static_cast<int>(tallest)));
  return paths;
}

void check_fast_paths(const ModelNeeds& needs, std::span<const MatrixSource> sources,
                      const BackendOptions& options, ThreadPool& pool) {
  static std::mutex mutex;
  static std::set<std::pair<int, std::string>> passed;
  BackendOptions unprofiled = options;
  unprofiled.profile = nullptr;
  for (const FastPath& path : fast_paths(needs, sources, options)) {
    if (const std::lock_guard lock(mutex); passed.contains({options.gpu.index, path.name}))
      continue;
    try {
      path.check(unprofiled, pool);
    } catch (const Error& error) {
      fail(
          "GPU {} failed the self-check of {}: {}; use --device cpu, and report what gpu-check "
          "says",
          options.gpu.index, path.name, error.what());
    }
    const std::lock_guard lock(mutex);
    passed.emplace(options.gpu.index, path.name);
  }
}

}  // namespace tokenmill::cuda
