#pragma once

#include "hub/resolve.h"

namespace tokenmill {

/// The hub's resolve_model(), which refuses the families and tensor types that cannot run.
std::filesystem::path resolve_model(const std::string& model, const std::string& revision,
                                    ModelParts parts);

}  // namespace tokenmill
