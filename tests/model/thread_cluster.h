#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "comm/communicator.h"

namespace tokenmill {

/// Ranks that are threads. Nothing is buffered, so a protocol that would deadlock with MPI's large
/// messages does so here with all.
class ThreadCluster final : public Cluster {
 public:
  ThreadCluster(int size, std::function<void(Communicator&)> serve)
      : size_(size), serve_(std::move(serve)) {}

  std::unique_ptr<Communicator> open() override {
    const auto exchange = std::make_shared<Exchange>();
    for (int rank = 1; rank < size_; ++rank) {
      threads_.emplace_back([this, exchange, rank] {
        End end(exchange, rank, size_);
        try {
          serve_(end);
        } catch (const Error& error) {
          end.abort(error.what());
        }
      });
    }
    return std::make_unique<End>(exchange, 0, size_);
  }

 private:
  template <typename Byte>
  struct Transfer {
    std::span<Byte> bytes;
    int* unfinished;
  };

  struct Link {
    std::deque<Transfer<const std::byte>> sends;
    std::deque<Transfer<std::byte>> receives;
  };

  struct Exchange {
    std::mutex mutex;
    std::condition_variable changed;
    std::map<std::pair<int, int>, Link> links;
    std::string failure;
  };

  class End final : public Communicator {
   public:
    End(std::shared_ptr<Exchange> exchange, int rank, int size)
        : exchange_(std::move(exchange)), placement_{rank, size, rank, size} {}

    const Placement& placement() const override { return placement_; }

    void send(int to, std::span<const std::byte> bytes) override {
      start({placement_.rank, to}, &Link::sends, bytes);
    }

    void receive(int from, std::span<std::byte> bytes) override {
      start({from, placement_.rank}, &Link::receives, bytes);
    }

    void wait() override {
      std::unique_lock lock(exchange_->mutex);
      exchange_->changed.wait(lock, [&] { return unfinished_ == 0 || failed(); });
      if (failed()) fail("{}", exchange_->failure);
    }

    void abort(std::string_view reason) override {
      const std::lock_guard lock(exchange_->mutex);
      if (!failed()) exchange_->failure = reason;
      exchange_->changed.notify_all();
    }

   private:
    bool failed() const { return !exchange_->failure.empty(); }

    template <typename Queue, typename Byte>
    void start(std::pair<int, int> route, Queue Link::* queue, std::span<Byte> bytes) {
      const std::lock_guard lock(exchange_->mutex);
      if (bytes.empty() || failed()) return;
      Link& link = exchange_->links[route];
      (link.*queue).push_back({bytes, &unfinished_});
      ++unfinished_;
      if (link.sends.empty() || link.receives.empty()) return;
      const auto source = link.sends.front();
      const auto target = link.receives.front();
      ASSERT_EQ(source.bytes.size(), target.bytes.size());
      std::ranges::copy(source.bytes, target.bytes.begin());
      --*source.unfinished;
      --*target.unfinished;
      link.sends.pop_front();
      link.receives.pop_front();
      exchange_->changed.notify_all();
    }

    std::shared_ptr<Exchange> exchange_;
    Placement placement_;
    int unfinished_ = 0;
  };

  int size_;
  std::function<void(Communicator&)> serve_;
  std::vector<std::jthread> threads_;
};

/// Runs `work` on every rank.
inline void on_ranks(int size, const std::function<void(Communicator&)>& work) {
  ThreadCluster cluster(size, work);
  work(*cluster.open());
}

}  // namespace tokenmill
