#pragma once

#include "hub/resolve.h"

namespace tokenmill {

/// The hub's resolve_model(), which refuses the families and tensor types that cannot run.
std::filesystem::path resolve_model(const std::string& model, const std::string& revision,
                                    ModelParts parts);

/// The same, for a command that can use only a model that generates text.
std::filesystem::path resolve_generator(const std::string& model, const std::string& revision,
                                        ModelParts parts);

/// Fails, naming what the model does instead.
void require_generator(const std::string& name, const std::filesystem::path& path);

}  // namespace tokenmill
