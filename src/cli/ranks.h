#pragma once

#include "engine/options.h"

namespace tokenmill {

/// A command calls this before it reads input or loads a model. If the options ask for several
/// ranks, it fills in each one's threads. Under mpirun it returns only on rank 0, with the cluster
/// filled in too.
void join_ranks(RuntimeOptions& options);

/// Ends the other ranks that mpirun started, if there are any.
void leave_ranks();

}  // namespace tokenmill
