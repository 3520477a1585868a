#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace tokenmill {

class GgufFile;

/// How much of a model a command needs, so that no more is downloaded.
enum class ModelParts : uint8_t { config, text, everything };

/// The first two throw for a model that cannot run, and are called before its weights download.
struct SupportCheck {
  /// For a folder that has its configuration files.
  std::function<void(const std::filesystem::path& folder)> folder;
  /// A fresh copy gets the header of each part of a model in turn.
  std::function<void(const GgufFile& part, const std::string& source)> gguf;
  /// Whether a vision projector with this header is of use. Without it, none is fetched.
  std::function<bool(const GgufFile& mmproj)> projector;
};

/// The local folder or file for MODEL: the path itself if it exists, else the snapshot of that
/// Hugging Face id in the standard cache, downloaded first where needed. OWNER/NAME:TYPE and
/// OWNER/NAME:FILE.gguf choose one GGUF file of a repository.
std::filesystem::path resolve_model(const std::string& model, const std::string& revision,
                                    ModelParts parts, const SupportCheck& check);

}  // namespace tokenmill
