#include <gmock/gmock.h>

#include <future>
#include <latch>

#include "service/admission.h"
#include "service/fair_budget.h"
#include "service/fair_queue.h"

namespace tokenmill {
namespace {

TEST(FairBudget, EachTenantLeavesRoomForTheNext) {
  FairBudget budget({.total = 800, .share = 0.5, .small = 10}, 3);
  FairBudget::Claim first(budget, 0);
  FairBudget::Claim second(budget, 1);
  EXPECT_FALSE(first.resize(401));
  EXPECT_TRUE(first.resize(400));
  EXPECT_FALSE(budget.held_by_others(0));
  EXPECT_FALSE(second.resize(201));
  EXPECT_TRUE(second.resize(200));
  EXPECT_TRUE(FairBudget::Claim(budget, 2).resize(100));
  EXPECT_TRUE(FairBudget::Claim(budget, 0).resize(10));
  EXPECT_FALSE(FairBudget::Claim(budget, 0).resize(11));
  EXPECT_TRUE(first.resize(399));
  EXPECT_TRUE(first.resize(0));
  EXPECT_TRUE(second.resize(400));
}

TEST(FairBudget, WorkUnderWayGrowsDespiteLaterArrivals) {
  FairBudget budget({.total = 800, .share = 0.5}, 2);
  FairBudget::Claim first(budget, 0);
  FairBudget::Claim second(budget, 1);
  ASSERT_TRUE(first.resize(400) && second.resize(200));
  EXPECT_TRUE(first.extend(500));
  EXPECT_FALSE(first.extend(501));
}

TEST(FairQueue, OneTenantLeavesAThreadForAnother) {
  std::latch release(1);
  std::promise<void> other_ran;
  FairQueue queue(
      {.tenants = 2, .threads_per_tenant = 1, .others_wait = [](int) { return false; }});
  for (int i = 0; i < 4; ++i) queue.post(0, TaskSize::large, [&] { release.wait(); });
  queue.post(1, TaskSize::large, [&] { other_ran.set_value(); });
  queue.start();
  EXPECT_EQ(other_ran.get_future().wait_for(std::chrono::minutes(1)), std::future_status::ready);
  release.count_down();
}

TEST(FairQueue, AnOverdrawnTenantWaitsOnlyWhileOthersDo) {
  std::atomic<bool> others_wait = true;
  std::atomic<int> asked = 0;
  std::atomic<int> ran = 0;
  FairQueue queue({.threads_per_tenant = 1,
                   .others_wait = [&](int) { return ++asked > 0 && others_wait; },
                   .cores = 0,
                   .burst = 0});
  const auto work = [&] {
    for (const std::clock_t start = std::clock(); std::clock() - start < CLOCKS_PER_SEC / 100;) {
    }
    ++ran;
  };
  queue.post(0, TaskSize::small, work);
  queue.post(0, TaskSize::small, work);
  queue.start();
  while (asked < 3) std::this_thread::yield();
  EXPECT_EQ(ran, 1);
  others_wait = false;
  while (ran < 2) std::this_thread::yield();
}

TEST(Admission, AnAdmittedRequestPaysForItsTokensAndNotItsBytes) {
  Admission admission({.tokens_per_minute = 100}, 1);
  const Instant now = steady_now();
  const int64_t deposit = admission.enter(0, 4000, now);
  EXPECT_THROW(admission.enter(0, 0, now), ApiError);
  admission.admit({.prompt_tokens = 10, .deposit = deposit}, 0, now);
  EXPECT_NO_THROW(admission.enter(0, 0, now));
}

}  // namespace
}  // namespace tokenmill
