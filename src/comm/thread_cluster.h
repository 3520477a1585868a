#pragma once

#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/communicator.h"

namespace tokenmill {

/// Ranks that are threads of this process. Nothing is buffered: a receiver copies straight from the
/// sender's memory. Once a rank has failed, or has left while another waits for it, every end of
/// that channel throws.
class ThreadCluster final : public Cluster {
 public:
  /// `serve` runs on a thread of its own for each channel and each rank but 0. Rank 0's ends must
  /// be destroyed before the cluster, which waits for those threads.
  ThreadCluster(int size, std::function<void(Communicator&)> serve)
      : size_(size), serve_(std::move(serve)) {}

  std::unique_ptr<Communicator> open() override;

 private:
  int size_;
  std::function<void(Communicator&)> serve_;
  std::mutex opening_;
  std::vector<std::jthread> threads_;
};

}  // namespace tokenmill
