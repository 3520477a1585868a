#include "scheduler/block_pool.h"

#include <gmock/gmock.h>

namespace tokenmill {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class ShrinkingPool : public testing::Test {
 protected:
  /// A block that is cached and that nobody holds.
  BlockId cache_one() {
    Sequence sequence;
    sequence.tokens.assign(kBlockTokens, next_token++);
    const BlockId block = pool.allocate(1);
    pool.extend_path(sequence);
    pool.cache(block, sequence.path[0], 0);
    pool.release(block, Prospect::good);
    pool.shorten_path(sequence);
    return block;
  }

  bool is_cached(TokenId token) const {
    Sequence sequence;
    sequence.tokens.assign(kBlockTokens, token);
    return pool.index().find(kNoNode, sequence, 0) != kNoNode;
  }

  std::vector<BlockRange> shrink(int blocks) {
    std::vector<BlockRange> ranges;
    pool.shrink(blocks, ranges);
    return ranges;
  }

  BlockPool pool{10, PrefixIndex(20, 1, 0)};
  TokenId next_token = 0;
};

TEST_F(ShrinkingPool, FreeBlocksGoFirstThenTheOldestCachedAndNeverAHeldOne) {
  cache_one();
  cache_one();
  const BlockId held = pool.allocate(1);
  const BlockId freed = pool.allocate(2);
  pool.release(freed, Prospect::good);
  EXPECT_THAT(shrink(5), IsEmpty());
  EXPECT_THAT(shrink(3), ElementsAre(BlockRange{3, 10}));
  EXPECT_THAT(shrink(2), ElementsAre(BlockRange{0, 1}));
  EXPECT_FALSE(is_cached(0));
  EXPECT_TRUE(is_cached(1));
  EXPECT_THAT(shrink(0), ElementsAre(BlockRange{0, 2}));
  EXPECT_EQ(pool.resident(), 1);
  pool.release(held, Prospect::good);
  EXPECT_THAT(shrink(0), ElementsAre(BlockRange{0, 10}));
  EXPECT_EQ(pool.resident(), 0);
}

TEST_F(ShrinkingPool, ReleasedBlocksAreUsedAgainFromTheLowest) {
  for (int i = 0; i < 4; ++i) cache_one();
  shrink(2);
  for (const BlockId expected : {0, 1, 4}) EXPECT_EQ(pool.allocate(1), expected);
  EXPECT_EQ(pool.resident(), 5);
}

TEST_F(ShrinkingPool, AtTheLimitTheCacheGivesWayBeforeNewBlocksAreTouched) {
  pool.limit(2, 3);
  for (int i = 0; i < 5; ++i) cache_one();
  EXPECT_EQ(pool.resident(), 2);
  EXPECT_EQ(pool.available(), 3);
  pool.allocate(4);
  EXPECT_EQ(pool.resident(), 4);
  EXPECT_EQ(pool.available(), -1);
}

}  // namespace
}  // namespace tokenmill
