#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "backend/adapter.h"
#include "model/config.h"

namespace tokenmill {

/// What Adapter::layout() is for every model whose matrices have these shapes and this order.
uint64_t adapter_layout(const ModelConfig& config);

/// Reads a PEFT folder or a GGUF adapter for the model at `base`, which may be in either format.
/// Fails, with the cause, unless it can apply every tensor within `most_bytes`.
std::unique_ptr<Adapter> read_adapter(const std::filesystem::path& path,
                                      const std::filesystem::path& base, const ModelConfig& config,
                                      size_t most_bytes);

}  // namespace tokenmill
