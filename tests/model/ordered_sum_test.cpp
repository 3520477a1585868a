#include "comm/ordered_sum.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "model/on_ranks.h"

namespace tokenmill {
namespace {

/// Of such different sizes that any other order of adding gives other bits.
std::vector<float> addends_of(int rank, size_t count) {
  std::mt19937 random(rank);
  std::vector<float> values(count);
  for (float& value : values) {
    value = std::ldexp(std::normal_distribution<float>()(random), static_cast<int>(random() % 12));
  }
  return values;
}

TEST(OrderedSum, AddsInOrderOfRankAtEveryLength) {
  for (const int ranks : {2, 3, 5}) {
    // Two groups, to show that each keeps to itself.
    on_ranks(2 * ranks, [&](Communicator& channel) {
      const int rank = channel.placement().rank;
      const int first = rank / ranks * ranks;
      OrderedSum sum(channel, first, ranks, 9001);
      for (const size_t count : {1, 37, 8192, 9001}) {
        std::vector<float> expected = addends_of(first, count);
        for (int other = first + 1; other < first + ranks; ++other) {
          const std::vector<float> addends = addends_of(other, count);
          for (size_t i = 0; i < count; ++i) expected[i] += addends[i];
        }
        std::vector<float> values = addends_of(rank, count);
        sum.run(values);
        EXPECT_EQ(values, expected) << ranks << " ranks, " << count << " values";
      }
    });
  }
}

}  // namespace
}  // namespace tokenmill
