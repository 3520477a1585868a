#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/nccl_library.h"
#include "fibers.h"
#include "machine.h"

// NCCL's all-gather, with the rules of its user guide on graphs: all ranks record a call or none
// does, and they launch graphs of the same recording. As in its source, an abort ends this rank's
// waits, and returns only when the graphs that recorded its calls are gone.
namespace tokenmill::emulator {
namespace {

struct GatherPart {
  size_t call;  ///< Among its rank's.
  bool is_recorded;
  std::vector<float> values;
};

/// Streams' work runs under the runtime's lock, which guards `parts`.
struct NcclWorld {
  std::array<std::atomic<cudaStream_t>, 8> streams{};
  std::map<std::pair<size_t, int>, GatherPart> parts;  ///< By the gather's number and the rank.
};

struct NcclMember {
  std::shared_ptr<NcclWorld> world;
  int ranks;
  int rank;
  size_t calls = 0;
  size_t gathers = 0;  ///< That its stream has finished.
  std::atomic<bool> is_aborted = false;
  std::vector<std::weak_ptr<const void>> graphs;
};

using NcclHandle = std::shared_ptr<NcclMember>;

int make_unique_id(Nccl::UniqueId* id) {
  static std::atomic<size_t> made = 0;
  const size_t number = ++made;
  std::memcpy(id->data(), &number, sizeof number);
  return 0;
}

int join_world(void** group, int ranks, Nccl::UniqueId id, int rank) {
  static std::mutex mutex;
  static std::map<Nccl::UniqueId, std::weak_ptr<NcclWorld>> worlds;
  const std::lock_guard lock(mutex);
  std::shared_ptr<NcclWorld> world = worlds[id].lock();
  if (!world) worlds[id] = world = std::make_shared<NcclWorld>();
  *group = new NcclHandle(std::make_shared<NcclMember>(world, ranks, rank));
  return 0;
}

void collect_parts(const NcclHandle& member, float* all, cudaStream_t stream) {
  auto& [streams, parts] = *member->world;
  const GatherPart& own = parts.at({member->gathers, member->rank});
  for (int rank = 0; rank < member->ranks && !member->is_aborted; ++rank) {
    const auto found = parts.find({member->gathers, rank});
    if (found == parts.end()) {
      return wait_for(streams[rank], stream, [=] { collect_parts(member, all, stream); });
    }
    const GatherPart& part = found->second;
    if (part.values.size() != own.values.size()) fault("ranks gather different counts");
    if (part.call != own.call || part.is_recorded != own.is_recorded) {
      fault("ranks meet in gathers that they did not record together");
    }
    std::ranges::copy(part.values, all + rank * part.values.size());
  }
  // Every rank has begun this one, and so has finished the last.
  if (!member->is_aborted) parts.erase(parts.begin(), parts.lower_bound({member->gathers, 0}));
  ++member->gathers;
}

int gather_all(const void* own, void* all, size_t count, int type, void* group, void* on) {
  const NcclHandle& member = *static_cast<NcclHandle*>(group);
  const size_t bytes = count * sizeof(float);
  if (next_call_fails() || type != Nccl::kFloat32 || !is_device_memory(own, bytes) ||
      !is_device_memory(all, bytes * member->ranks)) {
    return 4;
  }
  auto* stream = static_cast<cudaStream_t>(on);
  member->world->streams.at(member->rank) = stream;
  const std::shared_ptr<const void> graph = recording_of(stream);
  if (graph) member->graphs.emplace_back(graph);
  enqueue(stream, [=, call = member->calls++, is_recorded = graph != nullptr] {
    const auto* values = static_cast<const float*>(own);
    member->world->parts[{member->gathers, member->rank}] = {
        call, is_recorded, {values, values + count}};
  });
  enqueue(stream, [=] { collect_parts(member, static_cast<float*>(all), stream); });
  return 0;
}

int abort_member(void* group) {
  const std::unique_ptr<NcclHandle> member(static_cast<NcclHandle*>(group));
  (*member)->is_aborted = true;
  while (!std::ranges::all_of((*member)->graphs, &std::weak_ptr<const void>::expired)) {
    std::this_thread::yield();
  }
  return 0;
}

}  // namespace
}  // namespace tokenmill::emulator

tokenmill::Nccl tokenmill::open_nccl() {
  using namespace emulator;
  return {make_unique_id, join_world, gather_all, abort_member,
          [](int /*code*/) { return "invalid argument"; }};
}
