#pragma once

#include <sched.h>

#include <optional>
#include <vector>

namespace tokenmill {

/// Where the ranks of one process run. They take the NUMA nodes in turn if they divide evenly among
/// several, all of which the calling thread may use; otherwise they are not bound.
class RankAffinity {
 public:
  explicit RankAffinity(int ranks);

  std::optional<cpu_set_t> processors(int rank) const;

  /// The threads that each rank can run without crowding the others.
  int thread_share() const;

 private:
  int ranks_;
  std::vector<cpu_set_t> nodes_;
};

}  // namespace tokenmill
