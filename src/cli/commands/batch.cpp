#include "cli/command.h"
#include "cli/ranks.h"
#include "tools/batch/job.h"

namespace tokenmill {
namespace {

class BatchCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    // Nobody is waiting for a stream, and full steps are the fastest.
    options_.settings.model.runtime.engine.inter_token_budget_ms = 0;
    flags.group("Batch");
    flags
        .add("input-file,i", options_.input,
             "Requests in OpenAI's batch format; - is standard input")
        .required();
    flags.add("output-file,o", options_.output, "Where the results go, in the input's order")
        .required();
    flags.add("seed", options_.seed, "With its custom_id, seeds a request that has no seed");
    flags.add("restart", options_.restart, "Discard the answers of an unfinished run");
    options_.settings.declare(flags);
  }

  void run() override {
    join_ranks(options_.settings.model.runtime);
    batch::run_job(options_);
  }

 private:
  batch::JobOptions options_;
};

const Registration<BatchCommand> kBatch("batch",
                                        "Answer a file of requests, and resume if stopped");

}  // namespace
}  // namespace tokenmill
