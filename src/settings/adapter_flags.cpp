#include "settings/adapter_flags.h"

#include "base/error.h"
#include "base/json_member.h"
#include "formats/damage.h"

namespace tokenmill {
namespace {

/// vLLM's form.
AdapterSource adapter_from_json(const Json& object) {
  AdapterSource source{std::string(json_text(object, "name")),
                       std::string(json_text(object, "path")),
                       std::string(json_text(object, "base_model_name"))};
  if (source.name.empty() || source.path.empty()) {
    fail<UsageError>(R"(expected {{"name": NAME, "path": PATH}})");
  }
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    // The last says how terms for experts are stored, and those are refused in any layout.
    if (key == "name" || key == "path" || key == "base_model_name" || key == "is_3d_lora_weight")
      continue;
    fail<UsageError>("{} is not name, path or base_model_name", quoted_name(key));
  }
  return source;
}

void add_adapter_sources(const std::string& text, std::vector<AdapterSource>& sources) {
  if (text.empty()) return;
  if (text.starts_with('{') || text.starts_with('[')) {
    const Json value = parse_json(text, "the value");
    if (value.is_object()) return sources.push_back(adapter_from_json(value));
    for (const Json& object : value) sources.push_back(adapter_from_json(object));
    return;
  }
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0 || equals + 1 == text.size()) {
    fail<UsageError>("expected NAME=PATH");
  }
  sources.push_back({text.substr(0, equals), text.substr(equals + 1)});
}

}  // namespace

void add_adapter_flags(Flags& flags, AdapterOptions& options) {
  const std::string outer = flags.group("Adapters");
  flags
      .add_custom(
          "lora-modules",
          "LoRA adapters that requests can name as their model; PATH is a PEFT folder, a "
          "GGUF file or a Hugging Face id",
          [&options](const std::string& text) { add_adapter_sources(text, options.sources); })
      .list()
      .value("NAME=PATH");
  flags.add_size("lora-memory-bytes", options.memory_bytes, "Most that all adapters may take")
      .default_text = "4GiB";
  flags.group(outer);
}

}  // namespace tokenmill
