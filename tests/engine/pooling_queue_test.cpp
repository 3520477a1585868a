#include "engine/pooling/pooling_queue.h"

#include <gtest/gtest.h>

#include <set>

namespace tokenmill {
namespace {

constexpr int kFreeAttention = 1 << 30;

std::shared_ptr<PoolingJob> queued_job(PoolingQueue& queue, const std::vector<int>& lengths,
                                       uint64_t tenant = 0, int priority = 0) {
  PoolingRequest request{.tenant = tenant, .priority = priority};
  for (const int length : lengths) request.inputs.emplace_back().tokens.resize(length);
  auto job = std::make_shared<PoolingJob>(std::move(request), 1, [] {});
  queue.add(job);
  return job;
}

int rows_of(const std::vector<PoolingQueue::Pick>& step, const PoolingJob* job = nullptr) {
  size_t rows = 0;
  for (const PoolingQueue::Pick& pick : step) {
    if (job == nullptr || pick.job.get() == job) rows += pick.input().tokens.size();
  }
  return static_cast<int>(rows);
}

TEST(PoolingQueue, FillsStepsAndRunsEachInputOnce) {
  PoolingQueue queue(kFreeAttention);
  queued_job(queue, {60, 500, 70, 30, 40});
  std::vector<int> sizes;
  std::multiset<int> seen;
  for (auto step = queue.next_step(100, 8); !step.empty(); step = queue.next_step(100, 8)) {
    sizes.push_back(rows_of(step));
    for (const PoolingQueue::Pick& pick : step) seen.insert(pick.index);
  }
  EXPECT_EQ(sizes, (std::vector{100, 100, 500}));
  EXPECT_EQ(seen, (std::multiset{0, 1, 2, 3, 4}));
  EXPECT_EQ(queue.waiting(), 0);
}

TEST(PoolingQueue, TenantsGetEqualRowsHoweverTheyAsk) {
  PoolingQueue queue(kFreeAttention);
  for (int i = 0; i < 50; ++i) queued_job(queue, std::vector(20, 10), 0);
  for (int i = 0; i < 10; ++i) queue.next_step(100, 99);
  const auto late = queued_job(queue, std::vector(100, 25), 1);
  int all = 0;
  int own = 0;
  for (int i = 0; i < 10; ++i) {
    const auto step = queue.next_step(100, 99);
    all += rows_of(step);
    own += rows_of(step, late.get());
  }
  EXPECT_NEAR(own, all - own, 35);
}

TEST(PoolingQueue, ALongInputIsPaidForAfterItEnds) {
  PoolingQueue queue(1000);
  const auto others = queued_job(queue, std::vector(1000, 10), 1);
  queued_job(queue, {1000}, 0);
  EXPECT_EQ(rows_of(queue.next_step(100, 99)), 1000);
  queued_job(queue, {1000}, 0);
  for (int i = 0; i < 19; ++i) EXPECT_EQ(rows_of(queue.next_step(100, 99), others.get()), 100);
}

TEST(PoolingQueue, OthersRunBetweenTheLayersOfALongInput) {
  PoolingQueue queue(kFreeAttention, 3);
  const auto first = queued_job(queue, {900});
  const auto begun = queue.next_step(100, 99).at(0);
  const auto second = queued_job(queue, {600});
  const auto query = queued_job(queue, {10}, 1);
  EXPECT_EQ(queue.next_step(100, 99).at(0).job, query);
  for (const int layer : {1, 2}) {
    const auto pick = queue.next_step(100, 99).at(0);
    EXPECT_EQ(pick.job, first);
    EXPECT_EQ(pick.layer, layer);
    EXPECT_EQ(pick.residual, begun.residual);
  }
  EXPECT_EQ(queue.next_step(100, 99).at(0).job, second);
  second->cancel();
  EXPECT_TRUE(queue.next_step(100, 99).empty());
  EXPECT_EQ(queue.waiting(), 0);
}

TEST(PoolingQueue, AQueryOvertakesAnIndexWhichStillAdvances) {
  PoolingQueue queue(kFreeAttention);
  const auto index = queued_job(queue, std::vector(100, 10));
  for (int i = 0; i < 5; ++i) {
    const auto query = queued_job(queue, {10});
    const auto step = queue.next_step(20, 99);
    EXPECT_EQ(rows_of(step, query.get()), 10);
    EXPECT_EQ(rows_of(step, index.get()), 10);
  }
  const auto urgent = queued_job(queue, std::vector(200, 10), 0, -1);
  EXPECT_EQ(rows_of(queue.next_step(100, 3), urgent.get()), 30);
  urgent->cancel();
  EXPECT_EQ(rows_of(queue.next_step(100, 99), index.get()), 100);
  EXPECT_EQ(queue.waiting(), 85);
}

}  // namespace
}  // namespace tokenmill
