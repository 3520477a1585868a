#pragma once

#include <set>
#include <string>
#include <vector>

namespace tokenmill {

/// The language models among a repository's GGUF files. A split model is listed by its first part.
std::vector<std::string> gguf_models(const std::set<std::string>& files);

/// Those that `type`, such as Q8_0, may mean. No type means the only model, or else Q4_K_M.
std::vector<std::string> choose_gguf_models(const std::vector<std::string>& models,
                                            const std::string& type);

/// The vision projector (mmproj) for `model`, in its folder or the one above: the nearest in name,
/// and then a 16-bit one. Empty if there is none.
std::string choose_projector(const std::set<std::string>& files, const std::string& model);

/// The same for a file that holds the model's MTP layer alone, and then an 8-bit one.
std::string choose_mtp_file(const std::set<std::string>& files, const std::string& model);

}  // namespace tokenmill
