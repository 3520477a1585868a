#include "cli/ranks.h"

#include <cstdlib>

#include "base/error.h"
#include "base/numa.h"
#include "comm/mpi_cluster.h"
#include "model/parallel/follower.h"
#include "model/resolve.h"

namespace tokenmill {
namespace {

/// Never deleted: MPI cannot start again, and a failed job exits while threads still use it.
MpiCluster* joined_cluster = nullptr;

/// A snapshot in rank 0's Hugging Face cache, models--OWNER--NAME/snapshots/COMMIT[/FILE], is
/// looked up in this host's own, and downloaded if need be. Any other path must exist here too.
std::filesystem::path locate_on_this_host(const std::filesystem::path& path) {
  constexpr std::string_view kPrefix = "models--";
  for (std::filesystem::path at = path; at.has_relative_path(); at = at.parent_path()) {
    std::string model = at.parent_path().parent_path().filename();
    if (at.parent_path().filename() != "snapshots" || !model.starts_with(kPrefix)) continue;
    model.erase(0, kPrefix.size());
    if (const size_t owner = model.find("--"); owner != std::string::npos) {
      model.replace(owner, 2, "/");
    }
    if (path.extension() == ".gguf") model += ":" + path.lexically_relative(at).string();
    return resolve_model(model, at.filename(), ModelParts::everything);
  }
  return path;
}

[[noreturn]] void follow_rank_zero(MpiCluster& cluster, int threads) {
  const auto locate = [&](const std::filesystem::path& path) {
    return cluster.placement().with_leader ? path : locate_on_this_host(path);
  };
  cluster.follow([&](Communicator& channel) { follow_model(channel, threads, locate); });
  std::exit(0);
}

}  // namespace

void join_ranks(RuntimeOptions& options) {
  const ParallelSizes sizes = options.loading.parallel;
  if (sizes.ranks() == 1) return;
  const std::optional<int> started = mpirun_size();
  if (!started) {
    // A wrong size is better refused before the weights are downloaded.
    plan_shards(resolve_model(options.model, options.revision, ModelParts::config),
                options.loading.quantization, sizes);
    if (!options.threads) options.threads = RankAffinity(sizes.ranks()).thread_share();
    return;
  }
  if (*started != sizes.ranks()) {
    fail<UsageError>(
        "mpirun started {} ranks, but --tensor-parallel-size {} times --pipeline-parallel-size {} "
        "makes {}",
        *started, sizes.tensor, sizes.pipeline, sizes.ranks());
  }
  joined_cluster = new MpiCluster();
  options.loading.cluster = joined_cluster;
  if (!options.threads) options.threads = joined_cluster->thread_share();
  if (joined_cluster->placement().rank > 0) follow_rank_zero(*joined_cluster, *options.threads);
}

void leave_ranks() {
  if (joined_cluster != nullptr) joined_cluster->finish();
}

}  // namespace tokenmill
