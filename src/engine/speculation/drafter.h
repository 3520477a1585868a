#pragma once

#include <span>

#include "engine/job.h"
#include "engine/speculation/candidates.h"

namespace tokenmill {

/// The question of which token follows a job's `tokens`, its draft so far included.
struct DraftQuery {
  Job* job;
  CandidateSet* named;
  int depth;     ///< The length of that draft.
  float chance;  ///< That all of it is accepted.
};

/// A source of guesses. A wrong guess costs time and nothing else. Only construction allocates.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// Names candidates on each set.
  virtual void propose(std::span<const DraftQuery> queries) = 0;

  /// Sees what the target sampled for a job, once its draft is verified and before it is settled.
  virtual void observe(Job& /*job*/) {}

  /// The job has ended.
  virtual void release(Job& /*job*/) {}
};

}  // namespace tokenmill
