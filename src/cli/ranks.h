#pragma once

#include "cli/settings/flags.h"
#include "engine/options.h"

namespace tokenmill {

/// --tensor-parallel-size and --pipeline-parallel-size.
void add_parallel_flags(Flags& flags, ParallelSizes& sizes);

/// A command calls this before it reads input or loads a model. If the options ask for several
/// ranks, it returns only on rank 0, with the cluster and the threads filled in; a process that
/// mpirun did not start becomes the launcher.
void join_ranks(RuntimeOptions& options);

/// Ends the other ranks, if there are any. Returns the status for this process.
int leave_ranks(int status);

}  // namespace tokenmill
