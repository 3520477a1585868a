#pragma once

#include <filesystem>
#include <functional>

#include "comm/communicator.h"

namespace tokenmill {

/// Gives this host's copy of the model that rank 0 has at a path.
using LocateModel = std::function<std::filesystem::path(const std::filesystem::path&)>;

/// For every rank but 0: loads a shard of the model that rank 0 names, and computes it until rank 0
/// unloads the model. A failure aborts the channel.
void follow_model(Communicator& channel, int threads, const LocateModel& locate);

}  // namespace tokenmill
