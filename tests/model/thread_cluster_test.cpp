#include <atomic>
#include <numeric>

#include "model/on_ranks.h"
#include "support/expect_error.h"

namespace tokenmill {
namespace {

TEST(ThreadCluster, MessagesBetweenAllRanksArriveInOrder) {
  constexpr int kRanks = 4;
  constexpr int kMessages = 150;
  std::atomic<int> right = 0;
  on_ranks(kRanks, [&](Communicator& channel) {
    const int self = channel.placement().rank;
    std::vector<int> sent(kMessages);
    std::iota(sent.begin(), sent.end(), self * kMessages);
    std::vector<int> received(kRanks * kMessages);
    for (int i = 0; i < kMessages; ++i) {
      for (int peer = 0; peer < kRanks; ++peer) {
        channel.send(peer, as_bytes(std::span(&sent[i], 1)));
        channel.receive(peer, as_writable_bytes(std::span(&received[peer * kMessages + i], 1)));
      }
    }
    channel.wait();
    for (int i = 0; i < kRanks * kMessages; ++i) right += received[i] == i ? 1 : 0;
  });
  EXPECT_EQ(right, kRanks * kRanks * kMessages);
}

TEST(ThreadCluster, AFailureReachesRanksThatWaitForOthers) {
  ThreadCluster cluster(3, [](Communicator& channel) {
    if (channel.placement().rank == 2) throw std::bad_alloc();
    EXPECT_ERROR(receive_value<int>(channel, 0), "rank 2 failed");
  });
  const auto channel = cluster.open();
  EXPECT_ERROR(receive_value<int>(*channel, 1), "rank 2 failed: std::bad_alloc");
  EXPECT_ERROR(send_value(*channel, 1, 0), "rank 2 failed");
  EXPECT_TRUE(channel->has_failed());
}

TEST(ThreadCluster, NobodyWaitsForARankThatHasEnded) {
  ThreadCluster cluster(2, [](Communicator&) {});
  EXPECT_ERROR(receive_value<int>(*cluster.open(), 1), "rank 1 failed: it ended");
  EXPECT_ERROR(send_value(*cluster.open(), 1, 0), "rank 1 failed: it ended");
}

TEST(ThreadCluster, AMessageOfTheWrongSizeIsAFailure) {
  ThreadCluster cluster(2, [](Communicator& channel) { receive_value<char>(channel, 0); });
  EXPECT_ERROR(send_value(*cluster.open(), 1, int32_t{}), "it expected 1 bytes and was sent 4");
}

}  // namespace
}  // namespace tokenmill
