#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tokenmill {

/// What a name says of a model on the hub.
struct HubName {
  std::string id;             ///< OWNER/NAME.
  std::string choice = {};    ///< One GGUF file, by its name or its type.
  std::string revision = {};  ///< Empty unless an address names one.
  std::string drafter = {};   ///< For a short name: a sibling to have on the machine.
};

/// From OWNER/NAME[:CHOICE], an address on huggingface.co or hf.co, or a short name.
std::optional<HubName> parse_hub_name(const std::string& model);

/// Such as "llama3.2" and "llama3.2:1b".
std::vector<std::string> short_model_names();

}  // namespace tokenmill
