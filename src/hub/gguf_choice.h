#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hub/model_name.h"

namespace tokenmill {

/// The language models among a repository's GGUF files. A split model is listed by its first part.
std::vector<std::string> gguf_models(const std::set<std::string>& files);

/// The one model among `files` that `choice` means: a file's name, or a type such as Q8_0. No
/// choice means the only model, or else Q4_K_M. Empty if there is none, or several.
std::optional<std::string> choose_gguf_model(const std::set<std::string>& files,
                                             const std::string& choice);

/// The same among the files that the cache has of a repository. Fails, listing its models.
std::string choose_cached_gguf(const HubName& name, const std::set<std::string>& files);

/// The vision projector (mmproj) for `model`, in its folder or the one above: the nearest in name,
/// and then a 16-bit one. Empty if there is none.
std::string choose_projector(const std::set<std::string>& files, const std::string& model);

/// The same for a file that holds the model's MTP layer alone, and then an 8-bit one.
std::string choose_mtp_file(const std::set<std::string>& files, const std::string& model);

}  // namespace tokenmill
