#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace tokenmill {

/// What a model is for.
enum class Task : uint8_t { generate, embed, rerank, transcribe };

/// Such as "generates text".
std::string_view describe(Task task);
/// Such as "embed".
std::string_view task_name(Task task);

/// From the configuration files of a model folder, a config.json or a GGUF file.
Task task_of(const std::filesystem::path& path);

}  // namespace tokenmill
