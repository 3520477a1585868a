#include "comm/thread_cluster.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/log.h"

namespace tokenmill {
namespace {

/// Longer than the gap between two steps, so that a busy rank never pays for a wake-up.
constexpr std::chrono::microseconds kRankSpin(1000);

/// A step has a message for each row of logits.
constexpr size_t kStepTransfers = 64;

/// What one rank has sent to another. The mutex is held during a copy, so a sender that takes its
/// messages back knows that nobody reads them any more.
struct alignas(64) Link {
  Link() { sends.reserve(kStepTransfers); }

  std::mutex mutex;
  std::vector<std::span<const std::byte>> sends;  ///< Oldest first.
  std::atomic<int> unread = 0;
};

struct alignas(64) RankState {
  std::atomic<int> events = 0;  ///< Counts all that may end its wait.
  std::atomic<bool> has_left = false;
};

/// What the ends of one channel share.
class Exchange {
 public:
  explicit Exchange(size_t size) : ranks_(size), links_(size * size) {}

  int size() const { return static_cast<int>(ranks_.size()); }
  RankState& rank(int number) { return ranks_[number]; }
  Link& link(int from, int to) { return links_[from * ranks_.size() + to]; }

  void wake(int number) {
    ++ranks_[number].events;
    ranks_[number].events.notify_one();
  }

  void wake_all() {
    for (int number = 0; number < size(); ++number) wake(number);
  }

  bool has_failed() const { return failed_; }
  /// Only once it has failed.
  const std::string& failure() const { return failure_; }

  void record_failure(int number, std::string_view reason) {
    std::call_once(failing_, [&] {
      failure_ = fmt::format("rank {} failed: {}", number, reason);
      failed_ = true;
      log_line(LogLevel::error, failure_);
    });
    wake_all();
  }

 private:
  std::vector<RankState> ranks_;
  std::vector<Link> links_;
  std::once_flag failing_;
  std::string failure_;
  std::atomic<bool> failed_ = false;
};

class ThreadChannel final : public Communicator {
 public:
  ThreadChannel(std::shared_ptr<Exchange> exchange, int rank)
      : exchange_(std::move(exchange)),
        placement_{rank, exchange_->size(), rank, exchange_->size()},
        receives_(placement_.size) {
    for (Targets& targets : receives_) targets.reserve(kStepTransfers);
  }
  ThreadChannel(const ThreadChannel&) = delete;
  ThreadChannel& operator=(const ThreadChannel&) = delete;

  ~ThreadChannel() override {
    withdraw();
    exchange_->rank(placement_.rank).has_left = true;
    exchange_->wake_all();
  }

  const Placement& placement() const override { return placement_; }

  void send(int to, std::span<const std::byte> bytes) override {
    if (bytes.empty() || has_failed()) return;
    Link& link = exchange_->link(placement_.rank, to);
    {
      const std::lock_guard lock(link.mutex);
      link.sends.push_back(bytes);
      ++link.unread;
    }
    exchange_->wake(to);
  }

  void receive(int from, std::span<std::byte> bytes) override {
    if (!bytes.empty()) receives_[from].push_back(bytes);
  }

  void wait() override {
    while (true) {
      const int seen = exchange_->rank(placement_.rank).events;
      bool done = true;
      for (int peer = 0; peer < placement_.size; ++peer) done = settle_with(peer) && done;
      if (has_failed()) {
        withdraw();
        fail("{}", exchange_->failure());
      }
      if (done) return;
      await_event_after(seen);
    }
  }

  void abort(std::string_view reason) override {
    exchange_->record_failure(placement_.rank, reason);
    withdraw();
  }

  bool has_failed() const override { return exchange_->has_failed(); }

 private:
  using Targets = std::vector<std::span<std::byte>>;

  /// Copies what has come from `peer`. True if no transfer with it is left.
  bool settle_with(int peer) {
    // First, so that all it did before it left is seen below.
    const bool has_left = exchange_->rank(peer).has_left;
    Link& link = exchange_->link(peer, placement_.rank);
    Targets& targets = receives_[peer];
    if (!targets.empty() && link.unread > 0) {
      copy_from(link, targets);
      exchange_->wake(peer);
    }
    const bool done = targets.empty() && exchange_->link(placement_.rank, peer).unread == 0;
    if (!done && has_left) exchange_->record_failure(peer, "it ended while another waited for it");
    return done;
  }

  void copy_from(Link& link, Targets& targets) {
    const std::lock_guard lock(link.mutex);
    const int count = static_cast<int>(std::min(targets.size(), link.sends.size()));
    for (int i = 0; i < count; ++i) {
      const std::span<const std::byte> source = link.sends[i];
      const std::span<std::byte> target = targets[i];
      if (source.size() != target.size()) {
        return exchange_->record_failure(
            placement_.rank,
            fmt::format("it expected {} bytes and was sent {}", target.size(), source.size()));
      }
      std::ranges::copy(source, target.begin());
    }
    link.sends.erase(link.sends.begin(), link.sends.begin() + count);
    targets.erase(targets.begin(), targets.begin() + count);
    link.unread -= count;
  }

  /// Yields as it spins, since there may be more ranks than cores.
  void await_event_after(int seen) const {
    const std::atomic<int>& events = exchange_->rank(placement_.rank).events;
    const auto deadline = std::chrono::steady_clock::now() + kRankSpin;
    while (events == seen && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    }
    events.wait(seen);
  }

  /// Ends this rank's transfers unfinished, so that their memory may be freed.
  void withdraw() {
    for (int peer = 0; peer < placement_.size; ++peer) {
      receives_[peer].clear();
      Link& link = exchange_->link(placement_.rank, peer);
      const std::lock_guard lock(link.mutex);
      link.sends.clear();
      link.unread = 0;
    }
  }

  std::shared_ptr<Exchange> exchange_;
  Placement placement_;
  std::vector<Targets> receives_;  ///< From each rank.
};

}  // namespace

std::unique_ptr<Communicator> ThreadCluster::open() {
  const auto exchange = std::make_shared<Exchange>(size_);
  auto leader = std::make_unique<ThreadChannel>(exchange, 0);
  const std::lock_guard lock(opening_);
  for (int rank = 1; rank < size_; ++rank) {
    auto follow = [this, end = std::make_unique<ThreadChannel>(exchange, rank)]() mutable {
      try {
        serve_(*end);
      } catch (const std::exception& error) {
        end->abort(error.what());
      }
      end.reset();
    };
    try {
      threads_.emplace_back(std::move(follow));
    } catch (const std::system_error& error) {
      exchange->record_failure(rank, fmt::format("cannot start its thread: {}", error.what()));
      break;
    }
  }
  return leader;
}

}  // namespace tokenmill
