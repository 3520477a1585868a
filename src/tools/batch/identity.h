#pragma once

#include <filesystem>

#include "base/json_fwd.h"
#include "tools/batch/job.h"

namespace tokenmill::batch {

/// What a run must share with the one that it resumes: the contents of the model at `model`, and
/// the settings that shape an answer. It holds no paths or times, so a job can move to another
/// machine.
Json job_identity(const JobOptions& options, const std::filesystem::path& model);

}  // namespace tokenmill::batch
