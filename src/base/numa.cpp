#include "base/numa.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>

#include <algorithm>
#include <memory>

#include "base/affinity.h"
#include "base/machine.h"

namespace tokenmill {
namespace {

/// The processors of each node that has any; none if this thread may not use them all.
std::vector<cpu_set_t> usable_numa_nodes() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return {};
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          hwloc_topology_destroy);
  hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  cpu_set_t allowed{};
  if (hwloc_topology_load(topology) != 0 || sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    return {};
  }
  std::vector<cpu_set_t> nodes;
  hwloc_obj_t node = nullptr;
  while ((node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node)) != nullptr) {
    cpu_set_t own{};
    hwloc_cpuset_to_glibc_sched_affinity(topology, node->cpuset, &own, sizeof(own));
    cpu_set_t usable{};
    CPU_AND(&usable, &own, &allowed);
    if (!CPU_EQUAL(&usable, &own)) return {};
    if (CPU_COUNT(&own) > 0) nodes.push_back(own);
  }
  return nodes;
}

}  // namespace

RankAffinity::RankAffinity(int ranks) : ranks_(ranks) {
  if (ranks > 1) nodes_ = usable_numa_nodes();
  if (nodes_.size() < 2 || ranks % nodes_.size() != 0) nodes_.clear();
}

std::optional<cpu_set_t> RankAffinity::processors(int rank) const {
  if (nodes_.empty()) return std::nullopt;
  return nodes_[rank % nodes_.size()];
}

int RankAffinity::thread_share() const {
  int share = default_thread_count() / ranks_;
  for (const cpu_set_t& node : nodes_) {
    const ScopedAffinity on_node(node);
    share = std::min(share, default_thread_count() / (ranks_ / static_cast<int>(nodes_.size())));
  }
  return std::max(1, share);
}

}  // namespace tokenmill
