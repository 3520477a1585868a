#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "hub/download_watcher.h"

namespace tokenmill {

class GgufFile;

/// How much of a model a command needs, so that no more is downloaded.
enum class ModelParts : uint8_t {
  config,
  text,
  weights,  ///< With the configuration alone and no check, as for a draft head.
  everything,
  adapter,  ///< Not a model, but a LoRA adapter: PEFT's two files, or a GGUF file.
};

/// The first two throw for a model that cannot run, and are called before its weights download.
struct SupportCheck {
  /// For a folder that has its configuration files.
  std::function<void(const std::filesystem::path& folder)> folder;
  /// A fresh copy gets the header of each part of a model in turn.
  std::function<void(const GgufFile& part, const std::string& source)> gguf;
  /// Whether a vision projector with this header is of use. Without it, none is fetched.
  std::function<bool(const GgufFile& mmproj)> projector;
  /// The same for a file that holds the model's MTP layer. Without it, no drafter is fetched.
  std::function<bool(const GgufFile& file)> mtp = nullptr;
};

/// The local folder or file for MODEL: the path itself if it exists, else Ollama's model of that
/// name, else a snapshot in the Hugging Face cache, downloaded first where needed. model_name.h has
/// the ways to name one.
std::filesystem::path resolve_model(const std::string& model, const std::string& revision,
                                    ModelParts parts, const SupportCheck& check,
                                    const DownloadWatcher& watcher = {});

/// The same for a model that must be on the machine already. Asks no hub.
std::filesystem::path find_local_model(const std::string& model, const std::string& revision);

/// OWNER/NAME for each repository in the cache.
std::vector<std::string> cached_model_ids();

/// The folder or the GGUF files that the cache has whole of its main branch. Asks no hub.
std::vector<std::filesystem::path> cached_model_paths(const std::string& id);

}  // namespace tokenmill
