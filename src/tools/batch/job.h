#pragma once

#include <cstdint>
#include <filesystem>

#include "settings/local_settings.h"

namespace tokenmill::batch {

struct JobOptions {
  std::filesystem::path input;
  std::filesystem::path output;
  LocalSettings settings;
  uint64_t seed = 0;
  bool restart = false;
};

/// Answers every line of the input, going on from where an earlier run stopped. Fails, after
/// writing the output, if there were lines and none succeeded. It destroys no answer that it does
/// not replace with one, unless told to restart.
void run_job(const JobOptions& options);

}  // namespace tokenmill::batch
