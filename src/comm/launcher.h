#pragma once

#include <optional>
#include <string>
#include <vector>

// Runs this program as several local ranks through mpirun, so that to its caller it still looks
// like one process. mpirun alone would put its own pipes in place of the terminal, and answer
// SIGTERM by killing the ranks before they can drain.
namespace tokenmill {

/// Starts the ranks with this process's arguments, lends rank 0 the standard streams, passes
/// signals on to it, and ends as it does. No rank outlives this process.
[[noreturn]] void launch_ranks(int ranks);

/// In a rank that launch_ranks() started, the arguments to run with. Call it before all else.
std::optional<std::vector<std::string>> attach_to_launcher();

/// Makes `status` the launcher's, if there is one. Returns the status for this process.
int hand_status_to_launcher(int status);

}  // namespace tokenmill
