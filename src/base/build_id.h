#pragma once

#include <string>

namespace tokenmill {

/// The linker's hashes of this program or library and of the C maths library, in hex. Processes
/// that agree in it run the same arithmetic. Fails if this code was linked without a build id.
std::string build_id();

}  // namespace tokenmill
