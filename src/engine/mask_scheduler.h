#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/job.h"
#include "engine/time_share.h"
#include "text/grammar/tables.h"

namespace tokenmill {

/// Has the grammars' masks made between steps, and pauses the jobs that are still without. Masks
/// that the tables hold are free. New ones get a third of the time for each tenant while other jobs
/// could go on, and a tenant's jobs share that equally, so a quick mask passes slow ones.
class MaskScheduler {
 public:
  /// The time that it takes is charged to `time_share` too.
  MaskScheduler(size_t table_bytes, TimeShare& time_share)
      : tables_(table_bytes), time_share_(time_share) {}

  /// For the next token of each job that is not paused. It may leave every job paused.
  void prepare(std::span<Sequence* const> running);

  /// Cuts drafts to the masks that can be had at once.
  void prepare_drafts(std::span<Sequence* const> running);

 private:
  struct Account {
    uint64_t tenant;
    double credit;        ///< In seconds.
    double virtual_time;  ///< Of the job that was served last.
  };

  Account& account_of(const Job& job);
  void earn();
  void lend();
  Job* next_with_credit();
  void work_on(Job& job);
  double charge(const Job& job, Instant start);

  grammar::TablePool tables_;
  TimeShare& time_share_;
  std::vector<Account> accounts_;  ///< A tenant with all its credit needs none.
  std::vector<Job*> unready_;
  Instant last_round_;
  double latest_virtual_time_ = 0;
};

}  // namespace tokenmill
