#include "service/response_store.h"

#include "support/expect_error.h"

namespace tokenmill {
namespace {

using testing::ElementsAre;
using testing::Optional;

constexpr size_t kRoom = 100'000;

std::string kilobyte_of(int number) {
  return std::to_string(number) + std::string(1000, ' ');
}

TEST(ResponseStore, GivesAChainInOrderUntilALinkIsGone) {
  ResponseStore store(1);
  store.add(0, "a", {.input = {"1", "2"}, .output = {"3"}});
  store.add(0, "b", {.previous_id = "a", .input = {"1"}, .output = {"4", "5"}});
  EXPECT_THAT(store.history(0, "b", kRoom), Optional(ElementsAre("1", "2", "3", "1", "4", "5")));
  EXPECT_ERROR(store.history(0, "b", 5), "stored conversation is over");
  EXPECT_EQ(store.find_output(0, "b", 1), "5");
  EXPECT_FALSE(store.find_output(0, "b", 2));
  EXPECT_TRUE(store.remove(0, "a"));
  EXPECT_FALSE(store.history(0, "b", kRoom));
  EXPECT_THAT(store.find(0, "b")->output, ElementsAre("4", "5"));
}

TEST(ResponseStore, ATenantEvictsOnlyItsOwnLeastRecentlyUsed) {
  ResponseStore store(2, kRoom);
  store.add(1, "other", {.output = {"x"}});
  store.add(0, "used", {.output = {"x"}});
  for (int turn = 0; turn < 200; ++turn) {
    store.add(0, std::to_string(turn), {.output = {kilobyte_of(turn)}});
    ASSERT_TRUE(store.find(0, "used"));
  }
  EXPECT_FALSE(store.find(0, "100"));
  EXPECT_TRUE(store.find(0, "160"));
  EXPECT_TRUE(store.find(1, "other"));
  EXPECT_FALSE(store.find(0, "other"));
  store.add(0, "huge", {.output = {std::string(kRoom, 'x')}});
  EXPECT_FALSE(store.find(0, "huge"));
  EXPECT_TRUE(store.find(0, "used"));
}

TEST(ResponseStore, WhatEveryTurnRepeatsIsHeldOnce) {
  ResponseStore store(1, kRoom);
  StoredResponse response{.fields = {std::string(20'000, 't')}};
  for (int turn = 0; turn < 40; ++turn) {
    response.input.push_back(kilobyte_of(turn));
    store.add(0, std::to_string(turn), response);
  }
  EXPECT_TRUE(store.find(0, "0"));
  EXPECT_THAT(store.history(0, "39", kRoom), Optional(response.input));
}

}  // namespace
}  // namespace tokenmill
