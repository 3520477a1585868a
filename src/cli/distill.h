#pragma once

#include <string>
#include <vector>

namespace tokenmill {

/// Becomes the Python package's `distill`, which trains with PyTorch. Fails if there is no Python.
[[noreturn]] void run_distill(const std::vector<std::string>& arguments);

}  // namespace tokenmill
