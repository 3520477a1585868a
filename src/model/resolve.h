#pragma once

#include "hub/resolve.h"

namespace tokenmill {

/// Fails, with the reason, for a folder or GGUF file whose configuration cannot run.
void require_supported(const std::filesystem::path& path);

/// The hub's resolve_model(), which refuses the families and tensor types that cannot run.
/// `with_drafter` also fetches a GGUF model's MTP file, or a short name's sibling.
std::filesystem::path resolve_model(const std::string& model, const std::string& revision,
                                    ModelParts parts, bool with_drafter = false,
                                    const DownloadWatcher& watcher = {});

/// The same, for a command that can use only a model that generates text.
std::filesystem::path resolve_generator(const std::string& model, const std::string& revision,
                                        ModelParts parts);

/// The folder or GGUF file of a LoRA adapter, which is named as a model is.
std::filesystem::path resolve_adapter(const std::string& adapter);

/// Whether it has no tokenizer, as will do for random weights.
bool is_bare_config(const std::filesystem::path& path);

/// Fails, naming what the model does instead.
void require_generator(const std::string& name, const std::filesystem::path& path);

}  // namespace tokenmill
