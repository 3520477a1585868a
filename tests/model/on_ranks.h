#pragma once

#include "comm/thread_cluster.h"

namespace tokenmill {

/// Runs `work` on every rank. Nothing is buffered, so a protocol that would deadlock with MPI's
/// large messages does so here with all.
inline void on_ranks(int size, const std::function<void(Communicator&)>& work) {
  ThreadCluster cluster(size, work);
  work(*cluster.open());
}

}  // namespace tokenmill
