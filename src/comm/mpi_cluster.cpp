#include "comm/mpi_cluster.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <vector>

#include "base/log.h"
#include "base/machine.h"
#include "base/resource_limits.h"

namespace tokenmill {
namespace {

using namespace std::chrono_literals;

/// Silence is counted in beats rather than by the clock, so a rank that was itself paused blames
/// nobody.
constexpr auto kBeat = 100ms;
constexpr int kSilentBeats = 10s / kBeat;

/// When a rank dies, mpirun sends the others SIGCONT, a second later SIGTERM, and after another
/// SIGKILL. So SIGCONT makes the watch stricter for a while, to leave time for telling clients.
constexpr int kAlertBeats = 3s / kBeat;
constexpr int kSilentBeatsOnAlert = 500ms / kBeat;
constexpr auto kTimeToTellClients = 700ms;

constexpr auto kOpenPoll = 20ms;
constexpr unsigned kLeaveSeconds = 10;

constexpr int kFirstChannelTag = 8;
constexpr int kChannelTags = 32000;  // MPI promises tags up to 32767.
constexpr size_t kMostMessageBytes = size_t{1} << 30;

std::atomic<bool> was_continued = false;

/// What each rank tells the others at the start.
struct Introduction {
  std::array<char, 32> version = {TOKENMILL_VERSION};
  std::array<char, 256> host{};
  cpu_set_t processors{};
};

/// MPI can only poll. A short wait is part of a step, and a long one an idle server.
void pause_after(std::chrono::steady_clock::duration waited) {
  if (waited > 10ms) {
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 256, 5ms));
  } else if (waited > 50us) {
    sched_yield();
  }
}

}  // namespace

std::optional<int> mpirun_size() {
  const char* size = std::getenv("OMPI_COMM_WORLD_SIZE");
  if (size == nullptr) return std::nullopt;
  return static_cast<int>(std::strtol(size, nullptr, 10));
}

class MpiCluster::Channel final : public Communicator {
 public:
  Channel(MpiCluster& cluster, int number)
      : cluster_(cluster), mpi_(cluster.mpi_), tag_(kFirstChannelTag + number % kChannelTags) {
    requests_.reserve(size_t{128} * placement().size);
  }

  const Placement& placement() const override { return cluster_.placement_; }

  void send(int to, std::span<const std::byte> bytes) override { start(mpi_.isend, to, bytes); }
  void receive(int from, std::span<std::byte> bytes) override { start(mpi_.irecv, from, bytes); }

  void wait() override {
    const auto began = std::chrono::steady_clock::now();
    while (true) {
      cluster_.throw_if_failed();
      int done = 0;
      const int count = static_cast<int>(requests_.size());
      cluster_.check(mpi_.testall(count, requests_.data(), &done, nullptr));
      if (done != 0) break;
      pause_after(std::chrono::steady_clock::now() - began);
    }
    cluster_.throw_if_failed();
    requests_.clear();
  }

  void abort(std::string_view reason) override {
    cluster_.fail_job(fmt::format("rank {} failed: {}", placement().rank, reason));
  }

  bool has_failed() const override { return cluster_.failed_; }

 private:
  template <typename Transfer, typename Byte>
  void start(Transfer transfer, int peer, std::span<Byte> bytes) {
    for (size_t at = 0; at < bytes.size(); at += kMostMessageBytes) {
      cluster_.throw_if_failed();
      const auto size = static_cast<int>(std::min(kMostMessageBytes, bytes.size() - at));
      cluster_.check(
          transfer(&bytes[at], size, mpi_.byte, peer, tag_, mpi_.world, &requests_.emplace_back()));
    }
  }

  MpiCluster& cluster_;
  const OpenMpi& mpi_;
  int tag_;
  std::vector<OpenMpi::Handle> requests_;
};

MpiCluster::MpiCluster() {
  // Containers forbid reading another process's memory, and Open MPI then complains at every try.
  setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 0);
  int threading = 0;
  if (mpi_.init_thread(nullptr, nullptr, OpenMpi::kThreadMultiple, &threading) != 0 ||
      threading != OpenMpi::kThreadMultiple) {
    fail("Open MPI did not start with support for threads");
  }
  meet();
  mpi_.comm_set_errhandler(mpi_.world, mpi_.errors_return);
  std::signal(SIGCONT, [](int /*signal*/) { was_continued = true; });
  watcher_ = std::thread([this] { watch(); });
}

void MpiCluster::meet() {
  mpi_.comm_rank(mpi_.world, &placement_.rank);
  mpi_.comm_size(mpi_.world, &placement_.size);
  Introduction own;
  gethostname(own.host.data(), own.host.size() - 1);
  sched_getaffinity(0, sizeof(own.processors), &own.processors);
  std::vector<Introduction> all(placement_.size);
  mpi_.allgather(&own, sizeof(own), mpi_.byte, all.data(), sizeof(own), mpi_.byte, mpi_.world);

  placement_.host_size = 0;
  placement_.with_leader = own.host == all[0].host;
  int on_same_processors = 0;
  for (int rank = 0; rank < placement_.size; ++rank) {
    const Introduction& other = all[rank];
    if (other.version != own.version) {
      fail("rank {} runs tokenmill {} and rank {} runs {}; install one build on every host",
           placement_.rank, own.version.data(), rank, other.version.data());
    }
    if (other.host != own.host) continue;
    if (rank == placement_.rank) placement_.host_rank = placement_.host_size;
    ++placement_.host_size;
    if (CPU_EQUAL(&other.processors, &own.processors)) ++on_same_processors;
  }
  int share = default_thread_count() / on_same_processors;
  if (const auto quota = cpu_quota("/")) {
    share = std::min(share, static_cast<int>(*quota / placement_.host_size));
  }
  thread_share_ = std::max(1, share);
}

std::unique_ptr<Communicator> MpiCluster::open() {
  throw_if_failed();
  // All ranks count the channels, so the notice need not say which one it opens.
  const std::lock_guard lock(opening_);
  for (int rank = 1; rank < placement_.size; ++rank) notify(rank, Notice::open);
  return std::make_unique<Channel>(*this, channels_++);
}

void MpiCluster::follow(const std::function<void(Communicator&)>& serve) {
  std::vector<std::future<void>> running;
  while (!take(0, Notice::finish)) {
    if (!take(0, Notice::open)) {
      std::this_thread::sleep_for(kOpenPoll);
      continue;
    }
    std::erase_if(running,
                  [](const auto& task) { return task.wait_for(0s) == std::future_status::ready; });
    running.push_back(std::async(std::launch::async, [this, &serve, number = channels_++] {
      Channel channel(*this, number);
      try {
        serve(channel);
      } catch (const std::exception& error) {
        channel.abort(error.what());
      }
    }));
  }
  leaving_ = true;  // Rank 0 has stopped beating, and freeing a large model takes a while.
  running.clear();
  leave();
}

void MpiCluster::finish() {
  for (int rank = 1; rank < placement_.size; ++rank) notify(rank, Notice::finish);
  leave();
}

void MpiCluster::leave() {
  leaving_ = true;
  watcher_.join();
  alarm(kLeaveSeconds);  // Finalizing waits for every rank, and nobody watches them any more.
  mpi_.finalize();
  alarm(0);
}

void MpiCluster::notify(int rank, Notice notice) {
  if (failed_) return;
  OpenMpi::Handle request = nullptr;
  check(mpi_.isend(nullptr, 0, mpi_.byte, rank, static_cast<int>(notice), mpi_.world, &request));
  if (request != nullptr) mpi_.request_free(&request);
}

bool MpiCluster::take(int rank, Notice notice) {
  const int tag = static_cast<int>(notice);
  int found = 0;
  // A probe that finds nothing fetches what has arrived, for the next one to find.
  for (int attempt = 0; attempt < 2 && found == 0 && !failed_; ++attempt) {
    check(mpi_.iprobe(rank, tag, mpi_.world, &found, nullptr));
  }
  if (found != 0) check(mpi_.recv(nullptr, 0, mpi_.byte, rank, tag, mpi_.world, nullptr));
  return found != 0;
}

void MpiCluster::watch() {
  const bool leads = placement_.rank == 0;
  std::vector<int> silent(leads ? placement_.size : 1);
  for (int alert = 0; !failed_ && !leaving_; std::this_thread::sleep_for(kBeat), --alert) {
    if (was_continued.exchange(false)) {
      alert = kAlertBeats;
      std::ranges::fill(silent, 0);
    }
    for (int rank = leads ? 1 : 0; rank < std::ssize(silent); ++rank) {
      notify(rank, Notice::heartbeat);
      ++silent[rank];
      while (take(rank, Notice::heartbeat)) silent[rank] = 0;
      if (silent[rank] >= (alert > 0 ? kSilentBeatsOnAlert : kSilentBeats)) {
        fail_job(fmt::format("rank {} has died or cannot be reached", rank), leads || alert <= 0);
      }
    }
    alert = std::max(alert, 0);
  }
  if (!failed_) return;
  if (leads) std::this_thread::sleep_for(kTimeToTellClients);
  std::_Exit(1);
}

void MpiCluster::check(int code) {
  if (code != 0) fail_job(fmt::format("rank {} met MPI error {}", placement_.rank, code));
}

void MpiCluster::fail_job(std::string_view reason, bool log) {
  std::call_once(failing_, [&] {
    if (log) log_line(LogLevel::error, fmt::format("{}; ending the job", reason));
    failure_ = reason;
    failed_ = true;
  });
}

void MpiCluster::throw_if_failed() {
  if (failed_) fail("{}", failure_);
}

}  // namespace tokenmill
