#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "comm/communicator.h"
#include "comm/open_mpi.h"

namespace tokenmill {

/// How many ranks mpirun started; empty if it did not start this process.
std::optional<int> mpirun_size();

/// The ranks that mpirun started. A process may have one.
///
/// Rank 0 and each other rank listen for each other's heartbeat. When one goes silent, every
/// channel starts to throw, and shortly afterwards the process exits with status 1.
class MpiCluster final : public Cluster {
 public:
  MpiCluster();
  MpiCluster(const MpiCluster&) = delete;
  MpiCluster& operator=(const MpiCluster&) = delete;

  const Placement& placement() const { return placement_; }

  /// The threads that this rank can run without crowding the others on its host.
  int thread_share() const { return thread_share_; }

  std::unique_ptr<Communicator> open() override;

  /// For every rank but 0: serves each channel that is opened, until rank 0 finishes.
  void follow(const std::function<void(Communicator&)>& serve);

  /// For rank 0, once its channels are closed. Does not return if the job has failed.
  void finish();

 private:
  class Channel;
  /// Messages without a body. The tags after these belong to channels.
  enum class Notice : uint8_t { heartbeat, open, finish };

  void meet();
  void notify(int rank, Notice notice);
  bool take(int rank, Notice notice);
  void watch();
  void leave();
  void check(int code);
  void fail_job(std::string_view reason, bool log = true);
  void throw_if_failed();

  OpenMpi mpi_;
  Placement placement_;
  int thread_share_ = 1;
  int channels_ = 0;
  std::mutex opening_;
  std::once_flag failing_;
  std::string failure_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> leaving_ = false;
  std::thread watcher_;
};

}  // namespace tokenmill
