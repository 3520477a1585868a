#include "engine/time_share.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <vector>

namespace tokenmill {
namespace {

/// What a tenant keeps running. Its sequences never end, but those that only read their prompts.
struct TenantLoad {
  int sequences = 1;
  int prompt = 1;
  bool scores = false;
  double sampling_seconds = 0;  ///< For each row.
};

struct TenantService {
  double rows_per_second = 0;
  double longest_gap = 0;  ///< Between two steps of one sequence, once the first seconds are over.
};

/// Half a minute on a simulated machine where reading the weights takes 10 ms.
std::vector<TenantService> simulate_tenants(const std::vector<TenantLoad>& loads,
                                            double row_seconds) {
  constexpr int kContext = 40'000;
  constexpr double kDuration = 30;
  Scheduler scheduler({.kv_blocks = 30'000,
                       .max_sequences = 256,
                       .max_rows = 512,
                       .context = kContext,
                       .prefix_caching = false});
  const Pacer pacer({}, 512, 0);
  TimeShare share(256);
  std::deque<Sequence> sequences;
  for (size_t tenant = 0; tenant < loads.size(); ++tenant) {
    for (int i = 0; i < loads[tenant].sequences; ++i) {
      Sequence& sequence = sequences.emplace_back();
      sequence.tokens.resize(loads[tenant].prompt);
      sequence.next_logit = loads[tenant].scores ? 0 : sequence.known() - 1;
      sequence.tenant = tenant;
      scheduler.add(sequence, kContext);
    }
  }
  std::vector<TenantService> served(loads.size());
  std::vector<double> last_step(sequences.size() + 1);
  for (double now = 0; now < kDuration;) {
    scheduler.admit();
    const int prefill_rows = std::min(share.pause(scheduler.running()), 512);
    const Step& step = scheduler.plan(scheduler.demand().decodes + prefill_rows);
    share.begin(step, pacer);
    double seconds = 0.01 + row_seconds * step.batch.rows();
    for (const Sequence* sequence : step.logit_sequences) {
      seconds += loads[sequence->tenant].sampling_seconds;
      share.charge(sequence->tenant, loads[sequence->tenant].sampling_seconds);
    }
    share.end(seconds);
    now += seconds;
    scheduler.commit();
    for (size_t i = 0; i < step.sequences.size(); ++i) {
      Sequence& sequence = *step.sequences[i];
      TenantService& service = served[sequence.tenant];
      service.rows_per_second += step.batch.sequences[i].row_count / kDuration;
      if (now > 5)
        service.longest_gap = std::max(service.longest_gap, now - last_step[sequence.arrival]);
      last_step[sequence.arrival] = now;
      if (sequence.remaining() == 0) sequence.tokens.push_back(0);
    }
  }
  return served;
}

TEST(TimeShare, AStreamKeepsAThirdOfItsSpeedBesideAnyTenant) {
  constexpr double kRowSeconds = 0.003;
  const double ordinary = simulate_tenants({{}, {.sequences = 2}}, kRowSeconds)[0].rows_per_second;
  for (const TenantLoad& heavy :
       {TenantLoad{.sequences = 255},
        {.sequences = 4, .prompt = 30'000},
        {.sequences = 4, .prompt = 30'000, .scores = true, .sampling_seconds = 0.002},
        {.sampling_seconds = 0.1}}) {
    const auto served = simulate_tenants({{}, heavy}, kRowSeconds);
    EXPECT_GT(served[0].rows_per_second, ordinary / 3);
    EXPECT_LT(served[0].longest_gap, 0.3);
    EXPECT_GT(served[1].rows_per_second,
              simulate_tenants({heavy}, kRowSeconds)[0].rows_per_second / 2);
  }
}

TEST(TimeShare, ALargeTenantsSequencesTakeTurns) {
  EXPECT_LT(simulate_tenants({{}, {.sequences = 255}}, 0.003)[1].longest_gap, 2);
}

TEST(TimeShare, CostsLittleWhereNobodyHoldsUpAnother) {
  const auto expect_full_speed = [](const std::vector<TenantLoad>& loads, double row_seconds) {
    int rows = 0;
    for (const TenantLoad& load : loads) rows += load.sequences;
    EXPECT_GT(simulate_tenants(loads, row_seconds).back().rows_per_second,
              0.95 * loads.back().sequences / (0.01 + rows * row_seconds));
  };
  expect_full_speed({{.sequences = 200}}, 0.003);
  expect_full_speed({{.sequences = 30}, {.sequences = 50}}, 0.003);
  expect_full_speed({{}, {.sequences = 4}}, 0.003);
  expect_full_speed({{}, {.sequences = 100}}, 0.00005);
}

}  // namespace
}  // namespace tokenmill
