#include "base/machine.h"

#include <hwloc.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <thread>

#include "base/resource_limits.h"

namespace tokenmill {
namespace {

/// The physical cores that this thread's affinity touches; 0 if the system does not say.
int allowed_cores() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return 0;
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          hwloc_topology_destroy);
  // The x86 component moves this thread to every processor in turn, which is slow on a busy host.
  hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
  if (hwloc_topology_load(topology) != 0) return 0;

  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> allowed(hwloc_bitmap_alloc_full(),
                                                                          hwloc_bitmap_free);
  hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD);
  const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
  int cores = 0;
  for (hwloc_obj_t core = hwloc_get_obj_by_depth(topology, depth, 0); core != nullptr;
       core = core->next_cousin) {
    cores += hwloc_bitmap_intersects(core->cpuset, allowed.get());
  }
  return cores;
}

/// What a limit on mappings, whose use is `counter` in the process's status, leaves for large ones.
std::optional<size_t> mappable_under(int resource, std::string_view counter) {
  // For threads yet to start, malloc's arenas of 64 MiB each, requests and the drafters' tables.
  constexpr size_t kMostHeadroom = size_t{1} << 30;
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  const size_t used = process_bytes("/", counter).value_or(0);
  const size_t left = limit.rlim_cur - std::min<size_t>(limit.rlim_cur, used);
  return left - std::min(left / 3, kMostHeadroom);
}

}  // namespace

int default_thread_count() {
  double count = allowed_cores();
  if (count == 0) count = std::thread::hardware_concurrency();
  // Rounded down: with more threads than quota, the kernel pauses them all in every period.
  return std::max(1, static_cast<int>(std::min(count, cpu_quota("/").value_or(count))));
}

std::optional<MemoryLevel> memory_level() {
  // Never deleted: an engine's thread may outlive the static objects of the program that hosts it.
  static const MemoryGauge* const kGauge = new MemoryGauge("/");
  return kGauge->read();
}

size_t available_memory_bytes() {
  const std::optional<MemoryLevel> level = memory_level();
  const size_t left =
      level ? level->left : static_cast<size_t>(sysconf(_SC_AVPHYS_PAGES)) * getpagesize();
  return std::min({left, mappable_under(RLIMIT_AS, "VmSize:").value_or(left),
                   mappable_under(RLIMIT_DATA, "VmData:").value_or(left)});
}

void fit_malloc_to_address_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
  // An arena for each GiB takes a sixteenth of the limit.
  mallopt(M_ARENA_MAX, static_cast<int>(std::clamp<rlim_t>(limit.rlim_cur >> 30, 1, 64)));
}

size_t peak_memory_bytes() {
  // getrusage comes second because its figure starts from the parent process's.
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return process_bytes("/", "VmHWM:").value_or(static_cast<size_t>(usage.ru_maxrss) * 1024);
}

}  // namespace tokenmill
